// The terminal while a line is edited: its keys, what is pasted into it, and its settings.
//
// Between keyboard_begin and keyboard_end, a signal that ends or suspends the process first restores the terminal.
#ifndef DDP_CLI_TERMINAL_KEYBOARD_H
#define DDP_CLI_TERMINAL_KEYBOARD_H

#include <stdbool.h>
#include <wchar.h>

// Bracketed paste: the terminal marks the start and the end of pasted text.
#define PASTE_MARKS_ON "\033[?2004h"
#define PASTE_MARKS_OFF "\033[?2004l"
#define PASTE_START "\033[200~"

typedef enum Keystroke { KEY_READ, KEY_INTERRUPTED, KEY_END, KEY_RESIZED, KEY_RESUMED } Keystroke;

void keyboard_begin(void);
void keyboard_end(void);

Keystroke keyboard_read(wchar_t *key);

// After PASTE_START: takes in the whole paste, which keyboard_read then gives out key by key.
void keyboard_take_paste(void);
bool keyboard_key_was_pasted(void);
bool keyboard_has_more_paste(void);

// Whether text other than a tab is already waiting, as in a paste without marks.
bool keyboard_has_text_waiting(void);

int keyboard_columns(void);

#endif

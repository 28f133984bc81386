#include "cli/terminal/keyboard.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "ddp.h"

#define PASTE_END "\033[201~"

// A rank gets no SIGWINCH, and a signal may go to another thread. So a wait for a key polls for both.
enum { POLL_EVERY_MILLISECONDS = 100, PASTE_GAP_MILLISECONDS = 2000, USUAL_COLUMNS = 80, SIGNAL_COUNT = 4 };

static const int LEAVING_SIGNALS[SIGNAL_COUNT] = {SIGHUP, SIGQUIT, SIGTERM, SIGTSTP};
static struct sigaction usual_actions[SIGNAL_COUNT], usual_resumption;
static struct termios usual_settings;
static volatile sig_atomic_t has_resumed;
static bool marks_pastes, was_pasted;
static int known_columns, peeked = EOF;

static struct {
  char *text;
  size_t length, position;
} paste;

static void mark_pastes(const char *mode) {
  if (marks_pastes) {
    (void)!write(STDOUT_FILENO, mode, strlen(mode));
  }
}

static void restore_terminal(void) {
  mark_pastes(PASTE_MARKS_OFF);
  tcsetattr(STDIN_FILENO, TCSANOW, &usual_settings);
}

static void leave_terminal(int signal_number) {
  int saved_errno = errno;
  struct termios editing;
  struct sigaction own;
  tcgetattr(STDIN_FILENO, &editing);
  restore_terminal();
  sigaction(signal_number, &(struct sigaction){.sa_handler = SIG_DFL}, &own);
  (void)raise(signal_number);
  sigaction(signal_number, &own, NULL);
  tcsetattr(STDIN_FILENO, TCSANOW, &editing);
  mark_pastes(PASTE_MARKS_ON);
  errno = saved_errno;
}

static void note_resumption(int signal_number) {
  (void)signal_number;
  has_resumed = true;
}

int keyboard_columns(void) {
  struct winsize size;
  return ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : USUAL_COLUMNS;
}

void keyboard_begin(void) {
  const char *kind = getenv("TERM");
  marks_pastes = kind && strcmp(kind, "dumb") != 0;
  known_columns = keyboard_columns();
  tcgetattr(STDIN_FILENO, &usual_settings);
  for (int i = 0; i < SIGNAL_COUNT; i++) {
    sigaction(LEAVING_SIGNALS[i], NULL, &usual_actions[i]);
    if (usual_actions[i].sa_handler == SIG_DFL) {
      sigaction(LEAVING_SIGNALS[i], &(struct sigaction){.sa_handler = leave_terminal, .sa_flags = SA_NODEFER}, NULL);
    }
  }
  sigaction(SIGCONT, &(struct sigaction){.sa_handler = note_resumption, .sa_flags = SA_RESTART}, &usual_resumption);
  mark_pastes(PASTE_MARKS_ON);
}

void keyboard_end(void) {
  sigaction(SIGCONT, &usual_resumption, NULL);
  restore_terminal();
  for (int i = 0; i < SIGNAL_COUNT; i++) {
    sigaction(LEAVING_SIGNALS[i], &usual_actions[i], NULL);
  }
}

static bool has_input(int milliseconds) {
  return peeked != EOF || poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, milliseconds) == 1;
}

// One byte at a time, since what follows the line may be for the code that it runs.
static int take_byte(void) {
  unsigned char byte = (unsigned char)peeked;
  bool has_byte = peeked != EOF || read(STDIN_FILENO, &byte, 1) == 1;
  peeked = EOF;
  return has_byte ? byte : EOF;
}

static Keystroke next_byte(char *byte) {
  for (;;) {
    was_pasted = keyboard_has_more_paste();
    if (ddp_interrupt_is_pending()) {
      paste.position = paste.length;
      return KEY_INTERRUPTED;
    }
    if (was_pasted) {
      *byte = paste.text[paste.position++];
      return KEY_READ;
    }
    if (has_resumed) {
      has_resumed = false;
      return KEY_RESUMED;
    }
    if (has_input(POLL_EVERY_MILLISECONDS) && !ddp_interrupt_is_pending()) {
      int taken = take_byte();
      *byte = (char)taken;
      if (taken != EOF || !ddp_interrupt_is_pending()) {
        return taken == EOF ? KEY_END : KEY_READ;
      }
    } else if (keyboard_columns() != known_columns) {
      known_columns = keyboard_columns();
      return KEY_RESIZED;
    }
  }
}

Keystroke keyboard_read(wchar_t *key) {
  static mbstate_t state;
  for (;;) {
    char byte = 0;
    Keystroke stroke = next_byte(&byte);
    size_t length = stroke == KEY_READ ? mbrtowc(key, &byte, 1, &state) : 0;
    if (length <= 1) {
      return stroke;
    }
    if (length == (size_t)-1) {
      memset(&state, 0, sizeof state);
    }
  }
}

// Line ends become "\n", and other control characters go: they would act as editing keys.
static void clean_paste(void) {
  size_t kept = 0;
  for (size_t i = 0; i < paste.length; i++) {
    unsigned char byte = (unsigned char)paste.text[i];
    if (byte == '\r' && paste.text[i + 1] != '\n') {
      paste.text[kept++] = '\n';
    } else if (byte == '\n' || byte == '\t' || (byte >= ' ' && byte != '\177')) {
      paste.text[kept++] = (char)byte;
    }
  }
  paste.length = kept;
}

void keyboard_take_paste(void) {
  free(paste.text);
  memset(&paste, 0, sizeof paste);
  FILE *text = open_memstream(&paste.text, &paste.length);
  if (!text) {
    return;
  }
  size_t matched = 0;
  for (int byte = 0; PASTE_END[matched] && has_input(PASTE_GAP_MILLISECONDS) && (byte = take_byte()) != EOF;) {
    matched = byte == PASTE_END[matched] ? matched + 1 : byte == PASTE_END[0];
    (void)fputc(byte, text);
  }
  paste.length = fclose(text) == 0 ? paste.length - matched : 0;
  clean_paste();
}

bool keyboard_key_was_pasted(void) { return was_pasted; }
bool keyboard_has_more_paste(void) { return paste.position < paste.length; }

bool keyboard_has_text_waiting(void) {
  peeked = has_input(0) ? take_byte() : EOF;
  return peeked != EOF && peeked != '\t';
}

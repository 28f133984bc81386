#include "cli/terminal/line_editor.h"

#include <dlfcn.h>
#include <langinfo.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/terminal/keyboard.h"
#include "ddp.h"

static const char *without_newline(char *line) {
  size_t length = strlen(line);
  if (length > 0 && line[length - 1] == '\n') {
    line[length - 1] = '\0';
  }
  return line;
}

static Reading read_plainly(const char *prompt, const char **line) {
  static char *text;
  static size_t capacity;
  (void)fputs(prompt, stdout);
  (void)fflush(stdout);
  clearerr(stdin);
  if (getline(&text, &capacity, stdin) < 0) {
    return feof(stdin) || !ddp_interrupt_is_pending() ? READING_END : READING_INTERRUPTED;
  }
  *line = without_newline(text);
  return READING_LINE;
}

#if __has_include(<histedit.h>)
#include <histedit.h>

enum { HISTORY_ENTRIES = 2000 };

#define LIBEDIT_FUNCTIONS(X) \
  X(el_init) \
  X(el_gets) X(el_set) X(el_wset) X(el_source) X(el_resize) X(el_line) X(el_insertstr) X(history_init) X(history)

static struct {
#define DECLARE(name) __typeof__(name) *name;
  LIBEDIT_FUNCTIONS(DECLARE)
} libedit;

static struct {
  EditLine *line;
  History *history;
  const char *prompt;
  Completer completer;
  bool is_interrupted;
} editor;

static bool load_libedit(void) {
  void *library = dlopen("libedit.so.2", RTLD_NOW);
  library = library ? library : dlopen("libedit.so.0", RTLD_NOW);
  bool is_complete = library != NULL;
#define LOAD(name) is_complete = is_complete && (*(void **)&libedit.name = dlsym(library, #name));
  LIBEDIT_FUNCTIONS(LOAD)
  return is_complete;
}

static const char *give_prompt(EditLine *line) {
  (void)line;
  return editor.prompt;
}

static int give_key(EditLine *line, wchar_t *key) {
  while (!editor.is_interrupted) {
    Keystroke stroke = keyboard_read(key);
    if (stroke == KEY_READ || stroke == KEY_END) {
      return stroke == KEY_READ;
    }
    editor.is_interrupted = stroke == KEY_INTERRUPTED;
    if (!editor.is_interrupted) {
      libedit.el_resize(line);
      (void)fputs("\r\033[K", stdout);
      libedit.el_set(line, EL_REFRESH);
    }
  }
  return 0;
}

static unsigned char on_paste(EditLine *line, wint_t key) {
  (void)line, (void)key;
  keyboard_take_paste();
  return CC_NORM;
}

static unsigned char on_tab(EditLine *line, wint_t key) {
  (void)key;
  const LineInfo *info = libedit.el_line(line);
  const char *addition = "\t", *listing = "";
  if (!keyboard_key_was_pasted() && info->cursor > info->buffer && !strchr(" \t\n", info->cursor[-1])) {
    char *before = strndup(info->buffer, (size_t)(info->cursor - info->buffer));
    addition = editor.completer.complete(editor.completer.context, before ? before : "", keyboard_columns(), &listing);
    free(before);
    addition = !*addition && keyboard_has_text_waiting() ? "\t" : addition;
  }
  if (*addition) {
    libedit.el_insertstr(line, addition);
    return CC_REFRESH;
  }
  if (*listing) {
    printf("\n%s\n", listing);
    return CC_REDISPLAY;
  }
  return CC_ERROR;
}

static void bind_keys(EditLine *line) {
  static const char *const bindings[][2] = {
      {"^I", "lua-complete"},        {PASTE_START, "lua-paste"},         {"^R", "em-inc-search-prev"},
      {"^W", "ed-delete-prev-word"}, {"\033[3~", "ed-delete-next-char"}, {"\033[1~", "ed-move-to-beg"},
      {"\033[4~", "ed-move-to-end"}, {"\033[1;5C", "em-next-word"},      {"\033[1;5D", "ed-prev-word"}};
  libedit.el_wset(line, EL_ADDFN, L"lua-complete", L"Complete a name", on_tab);
  libedit.el_wset(line, EL_ADDFN, L"lua-paste", L"Take pasted text", on_paste);
  libedit.el_set(line, EL_EDITOR, "emacs");
  for (size_t i = 0; i < sizeof bindings / sizeof *bindings; i++) {
    libedit.el_set(line, EL_BIND, bindings[i][0], bindings[i][1], NULL);
  }
  libedit.el_source(line, NULL);
}

bool editor_open(void) {
  if (editor.line || !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) || !load_libedit()) {
    return editor.line != NULL;
  }
  // Containers seldom set a locale, and without one libedit drops all but ASCII.
  if (!setlocale(LC_CTYPE, "") || strcmp(nl_langinfo(CODESET), "ANSI_X3.4-1968") == 0) {
    (void)setlocale(LC_CTYPE, "C.UTF-8");
  }
  editor.history = libedit.history_init();
  editor.line = editor.history ? libedit.el_init("ddp-lua", stdin, stdout, stderr) : NULL;
  if (editor.line) {
    HistEvent event;
    libedit.history(editor.history, &event, H_SETSIZE, HISTORY_ENTRIES);
    libedit.el_set(editor.line, EL_HIST, libedit.history, editor.history);
    libedit.el_set(editor.line, EL_PROMPT, give_prompt);
    libedit.el_wset(editor.line, EL_GETCFN, give_key);
    bind_keys(editor.line);
  }
  return editor.line != NULL;
}

Reading editor_read(const char *prompt, Completer completer, const char **line) {
  if (!editor.line) {
    return read_plainly(prompt, line);
  }
  editor.prompt = prompt;
  editor.completer = completer;
  editor.is_interrupted = false;
  (void)fflush(stdout);
  keyboard_begin();
  libedit.el_resize(editor.line);
  // libedit would show the prompt first, and the terminal would itself take the keys that came in between.
  libedit.el_set(editor.line, EL_PREP_TERM, 1);
  int length = 0;
  const char *text = libedit.el_gets(editor.line, &length);
  libedit.el_set(editor.line, EL_PREP_TERM, 0);
  (void)fflush(stdout);
  keyboard_end();
  if (editor.is_interrupted || !text) {
    return editor.is_interrupted ? READING_INTERRUPTED : READING_END;
  }
  *line = without_newline((char *)text);
  return keyboard_has_more_paste() ? READING_PASTED_LINE : READING_LINE;
}

void editor_remember(const char *entry) {
  HistEvent event;
  if (editor.line) {
    libedit.history(editor.history, &event, H_ENTER, entry);
  }
}

#else

bool editor_open(void) { return false; }

Reading editor_read(const char *prompt, Completer completer, const char **line) {
  (void)completer;
  return read_plainly(prompt, line);
}

void editor_remember(const char *entry) { (void)entry; }

#endif

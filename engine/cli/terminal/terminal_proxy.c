#include "cli/terminal/terminal_proxy.h"

#include <stdalign.h>
#include <string.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

#include "cli/terminal/keyboard.h"

enum { STREAM_COUNT = 3 };

// ---- The streams ----

typedef struct StreamsMessage {
  struct msghdr message;
  struct iovec part;
  char byte;
  alignas(struct cmsghdr) char control[CMSG_SPACE(STREAM_COUNT * sizeof(int))];
} StreamsMessage;

static void prepare_message(StreamsMessage *self) {
  *self = (StreamsMessage){.part = {&self->byte, 1}};
  self->message = (struct msghdr){
      .msg_iov = &self->part, .msg_iovlen = 1, .msg_control = self->control, .msg_controllen = sizeof self->control};
}

void send_streams(int connection) {
  static const int streams[STREAM_COUNT] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
  StreamsMessage self;
  prepare_message(&self);
  struct cmsghdr header = {.cmsg_len = CMSG_LEN(sizeof streams), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(self.control, &header, sizeof header);
  memcpy(self.control + CMSG_LEN(0), streams, sizeof streams);
  sendmsg(connection, &self.message, MSG_NOSIGNAL);
}

static bool is_proxied;

bool has_terminal_proxy(void) { return is_proxied; }

bool receive_streams(int connection, bool takes_input) {
  StreamsMessage received;
  prepare_message(&received);
  int streams[STREAM_COUNT];
  if (recvmsg(connection, &received.message, 0) != 1 || received.message.msg_controllen < CMSG_LEN(sizeof streams)) {
    return false;
  }
  memcpy(streams, received.control + CMSG_LEN(0), sizeof streams);
  for (int stream = 0; stream < STREAM_COUNT; stream++) {
    if (stream != STDIN_FILENO || takes_input) {
      dup2(streams[stream], stream);
    }
    close(streams[stream]);
  }
  is_proxied = true;
  return true;
}

// ---- The terminal's settings ----

static struct termios usual_settings, editing_settings;
static bool has_terminal, was_editing;

void terminal_save(void) { has_terminal = tcgetattr(STDIN_FILENO, &usual_settings) == 0; }

static void mark_pastes(const char *mode) {
  if (was_editing && isatty(STDOUT_FILENO)) {
    (void)!write(STDOUT_FILENO, mode, strlen(mode));
  }
}

void terminal_restore(void) {
  was_editing = has_terminal && tcgetattr(STDIN_FILENO, &editing_settings) == 0 && !(editing_settings.c_lflag & ICANON);
  mark_pastes(PASTE_MARKS_OFF);
  if (has_terminal) {
    tcsetattr(STDIN_FILENO, TCSANOW, &usual_settings);
  }
}

void terminal_resume(void) {
  if (was_editing) {
    tcsetattr(STDIN_FILENO, TCSANOW, &editing_settings);
  }
  mark_pastes(PASTE_MARKS_ON);
}

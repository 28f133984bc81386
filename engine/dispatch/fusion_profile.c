#include "dispatch/fusion_profile.h"

#include <string.h>

#include "core/profile.h"

enum { MOST_EXPRESSIONS = PROGRAM_MAX_INSTRUCTIONS + PROGRAM_MAX_ARRAYS };

static ProfileLabel label_of(const Expression *expression) {
  ProfileLabel label = {.kind = DDP_PROFILE_OPERATOR};
  profile_recall(expression->origin, &label);
  return label;
}

// "a.lua:3: sub, mul; a.lua:4: sum", in the order in which the lines first appear.
static const char *calls_text(const ProfileLabel *labels, int count) {
  bool is_listed[MOST_EXPRESSIONS] = {false};
  const char *text = "";
  for (int first = 0; first < count; first++) {
    for (int i = first; i < count && (i > first || !is_listed[first]); i++) {
      if (strcmp(labels[i].site, labels[first].site) == 0) {
        text = i > first ? pool_format("%s, %s", text, labels[i].name)
                         : pool_format("%s%s%s: %s", text, *text ? "; " : "", labels[i].site, labels[i].name);
        is_listed[i] = true;
      }
    }
  }
  return text;
}

// A pass of one call's work is more of that call's time. One of several is a row of its own, at the line of the last.
// lua/ddp/tools/profile/statistics.lua knows both by their `part`.
void profile_fused_expressions(const Expression *const *expressions, int count) {
  ProfileLabel labels[MOST_EXPRESSIONS], label = label_of(expressions[count - 1]);
  int call_count = 0;
  int64_t last_origin = 0;
  for (int i = 0; i < count; i++) {
    labels[call_count] = label_of(expressions[i]);
    // A backward pass recomputes values of the forward pass, but is named for the gradients.
    bool is_named = labels[call_count].name && labels[call_count].kind == label.kind;
    if (is_named && expressions[i]->origin != last_origin) {
      last_origin = expressions[i]->origin;
      call_count++;
    }
  }
  if (!label.name || (call_count == 1 && expressions[count - 1]->origin == profile_origin)) {
    return;
  }
  label.part = "deferred";
  if (call_count > 1) {
    label.name = "fused";
    label.part = calls_text(labels, call_count);
  }
  profile_enter(label, false);
}

void profile_fused_pass(const ProgramBuilder *builder) {
  const Expression *expressions[MOST_EXPRESSIONS], *root = builder->outputs[0].expression;
  int count = 0;
  for (int i = 0; i < builder->node_count; i++) {
    if (builder->nodes[i].expression && builder->nodes[i].expression != root) {
      expressions[count++] = builder->nodes[i].expression;
    }
  }
  expressions[count++] = root;
  profile_fused_expressions(expressions, count);
}

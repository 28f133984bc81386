#include "io/csv/separator.h"

#include <string.h>

// The rarer a separator is within values, the earlier it comes: it wins a tie.
static const char SEPARATORS[] = "\t;|, ";

typedef enum Evenness { UNEVEN, EVEN_BELOW_TITLE, EVEN } Evenness;

typedef struct Candidate {
  char separator;
  Evenness evenness;
  int score;
} Candidate;

static Evenness evenness_of(const Preview *preview) {
  int count = preview->rows[preview->count - 1].row.count, first = preview->count - 1;
  while (first > 0 && preview->rows[first - 1].row.count == count) {
    first--;
  }
  return count == 1 || 2 * first >= preview->count ? UNEVEN : first > 0 ? EVEN_BELOW_TITLE : EVEN;
}

// The score is 0 for a separator that only splits the title of a single column.
static Candidate judge(const Preview *preview, char separator) {
  int pure = 0, mixed = 0, unsplit = 0;
  for (int i = 0; i < preview->count; i++) {
    const RowSummary *summary = &preview->rows[i];
    if (summary->numbers > 0) {
      *(summary->row.count == 1 ? &unsplit : summary->texts == 0 ? &pure : &mixed) += 1;
    }
  }
  Candidate candidate = {separator, evenness_of(preview), pure > 0 || mixed > unsplit ? 2 * pure + mixed : 0};
  // Any sentence has spaces, so they need numbers in most rows, and rank below the others where there is text.
  if (separator == ' ' && pure == 0) {
    candidate.evenness = UNEVEN;
    candidate.score = 2 * mixed >= preview->count ? candidate.score : 0;
  }
  return candidate;
}

static bool is_better(Candidate candidate, Candidate best) {
  // Spaces split at tabs too, and may also split the title evenly.
  if (candidate.separator == ' ' && best.separator == '\t' && best.evenness != UNEVEN) {
    return candidate.evenness != UNEVEN && candidate.score > best.score;
  }
  return candidate.evenness != best.evenness ? candidate.evenness > best.evenness : candidate.score > best.score;
}

char csv_find_separator(Preview *preview, Scanner scanner, char decimal) {
  Candidate best = {0};
  char splits_last_row = 0;
  for (const char *separator = SEPARATORS; *separator; separator++) {
    scanner.separator = *separator;
    csv_read_preview(preview, scanner);
    if (preview->count == 0 || (*separator == decimal && csv_could_be_one_column(preview))) {
      continue;
    }
    Candidate candidate = judge(preview, *separator);
    if (is_better(candidate, best)) {
      best = candidate;
    }
    if (!splits_last_row && *separator != ' ' && preview->rows[preview->count - 1].row.count > 1) {
      splits_last_row = *separator;
    }
  }
  return best.separator ? best.separator : splits_last_row ? splits_last_row : decimal == ',' ? ';' : ',';
}

char csv_read_separator_line(Scanner *scanner) {
  const char *at = scanner->at + (*scanner->at == '"');
  if ((strncmp(at, "sep=", 4) != 0 && strncmp(at, "SEP=", 4) != 0) || at[4] <= 0 || strchr("\r\n\"", at[4])) {
    return 0;
  }
  csv_skip_line(scanner);
  return at[4];
}

// usage: emulator-faults CASE [planted]
// Runs one small CUDA program, either as it should be or with a fault planted in it, and prints its result.
#include "faults/cases.h"

bool is_planted;

int main(int count, char **words) {
  is_planted = count > 2;
  for (const Case *known : {kernel_cases, stream_cases}) {
    for (; known->name && count > 1; known++) {
      if (strcmp(known->name, words[1]) == 0) {
        known->run();
        return 0;
      }
    }
  }
  fputs("usage: emulator-faults CASE [planted]\n", stderr);
  return 2;
}

#include "cli/launch/launcher_environment.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CLAIM_VARIABLE "DDP_CLAIMED_RANK"

static bool is_from_launcher(const char *entry) {
  static const char *const starts[] = {"OMPI_", "PMIX_", "PMI_", "SLURM_STEP_NUM_TASKS=", (CLAIM_VARIABLE "=")};
  for (size_t i = 0; i < sizeof starts / sizeof *starts; i++) {
    if (strncmp(entry, starts[i], strlen(starts[i])) == 0) {
      return true;
    }
  }
  return false;
}

static void remove_launcher_variables(void) {
  char **kept = environ;
  for (char **entry = environ; *entry; entry++) {
    if (!is_from_launcher(*entry)) {
      *kept++ = *entry;
    }
  }
  *kept = NULL;
}

static const char *variable(const char *name) {
  const char *text = getenv(name);
  return text ? text : "";
}

void claim_launcher_environment(void) {
  if (!getenv("PMIX_RANK") && !getenv("PMI_RANK") && !getenv("SLURM_STEP_NUM_TASKS")) {
    return;
  }
  // A script may itself start a launcher, whose ranks have other identities.
  char identity[512];
  (void)snprintf(identity, sizeof identity, "%s/%s/%s/%s.%s", variable("PMIX_NAMESPACE"), variable("PMIX_RANK"),
                 variable("PMI_RANK"), variable("SLURM_JOB_ID"), variable("SLURM_STEP_ID"));
  if (strcmp(identity, variable(CLAIM_VARIABLE)) == 0) {
    remove_launcher_variables();
  } else {
    setenv(CLAIM_VARIABLE, identity, 1);
  }
}

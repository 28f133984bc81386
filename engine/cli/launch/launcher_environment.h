// A launcher tells a process its job and rank through the environment, which that process's children inherit. The
// first ddp-lua to find a rank there claims it. One that its script starts is a job of its own.
#ifndef DDP_CLI_LAUNCH_LAUNCHER_ENVIRONMENT_H
#define DDP_CLI_LAUNCH_LAUNCHER_ENVIRONMENT_H

// Marks the rank as claimed, or if it was already, removes the launcher's variables. Call it before any thread starts.
void claim_launcher_environment(void);

#endif

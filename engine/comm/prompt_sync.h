// Keeps the ranks of a prompt in step, however each one's line ends.
//
// A rank that has finished its line makes an "end of the line" call in all its groups at once, and repeats it until
// every member makes it too. Each call that another rank still makes meets that as a mismatch and fails, so all come to
// the end of the line. From the first line on, a cycle of waits also fails the line, rather than the job.
#ifndef DDP_COMM_PROMPT_SYNC_H
#define DDP_COMM_PROMPT_SYNC_H

void prompt_begin_line(void);
void prompt_end_line(void);

#endif

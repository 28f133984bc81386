// TensorBoard's event files: a series of records, each a length, its checksum, the data and its checksum.
//
// A record goes to the system in one call and nothing is buffered here, so the file is complete however the process
// ends. A write that fails is cut off again: a reader would never get past half a record.
#ifndef DDP_IO_TENSORBOARD_EVENT_FILE_H
#define DDP_IO_TENSORBOARD_EVENT_FILE_H

#include "core/object.h"

typedef struct ddp_event_file EventFile;

// Seconds since 1970, as events record them.
double event_wall_time(void);

// Makes the folder if need be, and in it a file with a new name. The pool owns it.
EventFile *event_file_create(const char *folder, const char *suffix);

void event_file_append(EventFile *file, const char *event, size_t bytes);
void event_file_sync(EventFile *file);

#endif

// Python's pickles, which torch.save writes, are never read: loading one can run code.
#ifndef DDP_IO_TENSORS_PICKLE_H
#define DDP_IO_TENSORS_PICKLE_H

// Fails with the commands that convert the file.
_Noreturn void refuse_pickle(const char *name);

#endif

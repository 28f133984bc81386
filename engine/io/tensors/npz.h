// NumPy's npz: a zip archive with one npy file for each array. libzip reads the archive and checks each member's CRC.
#ifndef DDP_IO_TENSORS_NPZ_H
#define DDP_IO_TENSORS_NPZ_H

#include "io/file/input.h"
#include "io/tensors/contents.h"

void read_npz(Input *file, Contents *contents);

#endif

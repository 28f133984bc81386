#include "io/tensors/pickle.h"

#include "core/error.h"

void refuse_pickle(const char *name) {
  fail(
      "%s is a pickle, as torch.save writes, and loading one can run code. If you trust it, convert it in Python:\n"
      "  import torch, safetensors.torch\n"
      "  weights = torch.load(\"%s\", map_location=\"cpu\", weights_only=True)\n"
      "  safetensors.torch.save_file({k: v.contiguous().clone() for k, v in weights.items()}, \"weights.safetensors\")",
      name, name);
}

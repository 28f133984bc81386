// Runs the row-norm loops on any real dtype.
#include "backend/norms.h"

#include "backend/cpu/families.h"
#include "backend/cpu/upcast.h"
#include "core/allocator.h"
#include "core/object.h"
#include "kernels/cpu/nn/group_norm.h"
#include "kernels/cpu/nn/row_norm.h"

static bool has_channels_last(const Array *input) { return input->stride[3] > 1; }

static RowNorm staged_piece(const RowNorm *norm, const Piece *piece) {
  RowNorm staged = *norm;
  staged.input = staged_input(piece_of(norm->input, piece));
  staged.statistics = piece_of(norm->statistics, piece);
  return staged;
}

static void forward(const Array *output, const RowNorm *norm) {
  for (Piece piece = first_piece(output); piece.count > 0; next_piece(&piece)) {
    RowNorm staged = staged_piece(norm, &piece);
    const Array *part = piece_of(output, &piece), *result = staged_output(part);
    if (has_channels_last(result)) {
      group_norm_forward(result, &staged, allocator_scratch(DEVICE_CPU, group_norm_scratch_bytes(result)));
    } else {
      row_norm_forward(result, &staged);
    }
    unstage(part, result);
  }
}

// The first piece writes a parameter's gradient, and each later one a share that is then added.
static const Array *share_of(const Array *sum, const Piece *piece) {
  if (!sum || piece->first == 0) {
    return sum;
  }
  Array *share = pool_allocate(1, sizeof *share);
  *share = *sum;
  share->data = allocator_scratch(DEVICE_CPU, array_numel(sum) * (int64_t)sizeof(float));
  return share;
}

static void add_share(const Array *sum, const Array *share) {
  int64_t count = share == sum ? 0 : array_numel(sum);
  for (int64_t i = 0; i < count; i++) {
    ((float *)sum->data)[i] += ((const float *)share->data)[i];
  }
}

static void backward(const RowNormGradients *gradients, const Array *grad, const RowNorm *norm) {
  for (Piece piece = first_piece(grad); piece.count > 0; next_piece(&piece)) {
    RowNorm staged = staged_piece(norm, &piece);
    const Array *part = piece_of(gradients->input, &piece);
    RowNormGradients results = {staged_output(part), share_of(gradients->weight, &piece),
                                share_of(gradients->bias, &piece)};
    bool by_pixels = has_channels_last(grad);
    int64_t bytes = (by_pixels ? group_norm_scratch_bytes : row_norm_scratch_bytes)(staged.input);
    (by_pixels ? group_norm_backward : row_norm_backward)(&results, staged_input(piece_of(grad, &piece)), &staged,
                                                          allocator_scratch(DEVICE_CPU, bytes));
    unstage(part, results.input);
    add_share(gradients->weight, results.weight);
    add_share(gradients->bias, results.bias);
  }
}

const NormKernels cpu_norms = {.forward = forward, .backward = backward, .takes_channels_last = true};

// The loops of channels.c, for the element type T.

ALWAYS_INLINE void TYPED(sum_lanes)(const Summation *summation, ChannelSum *sums, int64_t first, int64_t rows,
                                    int64_t channel, int lanes, bool has_grad) {
  int64_t channels = summation->input->shape[1], start = first * channels + channel;
  const T *input = (const T *)summation->input->data + start, *center = (const T *)summation->center->data + channel;
  const T *grad = has_grad ? (const T *)summation->grad->data + start : input, *pivot = has_grad ? center : input;
  T plain[LANES] = {0}, product[LANES] = {0};
  for (int64_t row = 0; row < rows; row++) {
#pragma omp simd
    for (int lane = 0; lane < lanes; lane++) {
      T distance = input[row * channels + lane] - pivot[lane];
      T factor = has_grad ? grad[row * channels + lane] : distance;
      plain[lane] += factor;
      product[lane] += factor * distance;
    }
  }
#pragma omp simd
  for (int lane = 0; lane < lanes; lane++) {
    double shift = has_grad ? 0 : (double)pivot[lane] - center[lane];
    add_block(&sums[channel + lane], plain[lane], product[lane], shift, (double)rows);
  }
}

ALWAYS_INLINE void TYPED(sum_part)(const Summation *summation, int64_t part, bool has_grad) {
  int64_t outer = summation->input->shape[0], channels = summation->input->shape[1];
  int64_t end = outer * (part + 1) / summation->parts;
  ChannelSum *sums = summation->sums + part * channels;
  for (int64_t first = outer * part / summation->parts; first < end; first += BLOCK_ROWS) {
    int64_t rows = smaller(end - first, BLOCK_ROWS), channel = 0;
    for (; channel + LANES <= channels; channel += LANES) {
      TYPED(sum_lanes)(summation, sums, first, rows, channel, LANES, has_grad);
    }
    if (channel < channels) {
      TYPED(sum_lanes)(summation, sums, first, rows, channel, (int)(channels - channel), has_grad);
    }
  }
}

VECTORISED static void TYPED(sum_parts)(void *context, int64_t begin, int64_t end) {
  const Summation *summation = context;
  for (int64_t part = begin; part < end; part++) {
    if (summation->grad) {
      TYPED(sum_part)(summation, part, true);
    } else {
      TYPED(sum_part)(summation, part, false);
    }
  }
}

ALWAYS_INLINE void TYPED(sum_run)(ChannelSum *sum, const T *input, const T *grad, int64_t count, T center) {
  T pivot = grad ? center : input[0], plain = 0, product = 0;
#pragma omp simd reduction(+ : plain, product)
  for (int64_t i = 0; i < count; i++) {
    T distance = input[i] - pivot, factor = grad ? grad[i] : distance;
    plain += factor;
    product += factor * distance;
  }
  add_block(sum, plain, product, (double)pivot - center, (double)count);
}

VECTORISED static void TYPED(sum_runs)(void *context, int64_t begin, int64_t end) {
  const Summation *summation = context;
  const int64_t *shape = summation->input->shape;
  const T *input = summation->input->data, *center = summation->center->data;
  const T *grad = summation->grad ? summation->grad->data : NULL;
  for (int64_t outer = 0; outer < shape[0]; outer++) {
    for (int64_t c = begin; c < end; c++) {
      for (int64_t done = 0; done < shape[2]; done += BLOCK_RUN) {
        int64_t start = (outer * shape[1] + c) * shape[2] + done, count = smaller(shape[2] - done, BLOCK_RUN);
        if (grad) {
          TYPED(sum_run)(&summation->sums[c], input + start, grad + start, count, center[c]);
        } else {
          TYPED(sum_run)(&summation->sums[c], input + start, NULL, count, center[c]);
        }
      }
    }
  }
}

// `count` adjacent values from `start`: of one channel if `step` is 0, and of successive channels if it is 1.
ALWAYS_INLINE void TYPED(affine_values)(const ChannelAffine *affine, int64_t start, int64_t count, int64_t channel,
                                        int step) {
  T *restrict output = (T *)affine->output->data + start;
  const T *input = (const T *)affine->input->data + start, *center = (const T *)affine->center->data + channel;
  const T *slope = (const T *)affine->slope->data + channel, *offset = (const T *)affine->offset->data + channel;
  if (!affine->grad) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
      output[i] = (input[i] - center[i * step]) * slope[i * step] + offset[i * step];
    }
    return;
  }
  const T *grad = (const T *)affine->grad->data + start, *grad_slope = (const T *)affine->grad_slope->data + channel;
#pragma omp simd
  for (int64_t i = 0; i < count; i++) {
    output[i] = (input[i] - center[i * step]) * slope[i * step] + offset[i * step] + grad[i] * grad_slope[i * step];
  }
}

VECTORISED static void TYPED(affine_rows)(void *context, int64_t begin, int64_t end) {
  const ChannelAffine *affine = context;
  int64_t channels = affine->input->shape[1];
  for (int64_t row = begin; row < end; row++) {
    TYPED(affine_values)(affine, row * channels, channels, 0, 1);
  }
}

VECTORISED static void TYPED(affine_runs)(void *context, int64_t begin, int64_t end) {
  const ChannelAffine *affine = context;
  int64_t channels = affine->input->shape[1], inner = affine->input->shape[2];
  for (int64_t run = begin; run < end; run++) {
    TYPED(affine_values)(affine, run * inner, inner, run % channels, 0);
  }
}

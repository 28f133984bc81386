// The loops of channelwise.c, for the types of for_activations.inc.

// At most a band of a gradient's rows.
ALWAYS_INLINE const S *TYPED(band_of)(const Array *grad, const RowGenerator *generator, int64_t first, int64_t rows) {
  if (!generator) {
    return (const S *)grad->data + first * grad->shape[1];
  }
  S *band = (S *)generator->scratch + parallel_thread_index() * channel_band_rows(grad) * grad->shape[1];
  generator->generate(generator->context, band, first, rows);
  return band;
}

// `grad_rows` begins at row `first`.
ALWAYS_INLINE void TYPED(sum_lanes)(const Summation *summation, ChannelSum *sums, const S *grad_rows, int64_t first,
                                    int64_t rows, int64_t channel, int lanes, bool has_grad) {
  int64_t channels = summation->input->shape[1], start = first * channels + channel;
  const S *input = (const S *)summation->input->data + start, *grad = has_grad ? grad_rows + channel : input;
  const T *center = (const T *)summation->center->data + channel;
  T plain[LANES] = {0}, product[LANES] = {0};
  for (int64_t row = 0; row < rows; row++) {
    prefetch_ahead(input + row * channels);
#pragma omp simd
    for (int lane = 0; lane < lanes; lane++) {
      T distance = LOAD(input[row * channels + lane]) - (has_grad ? center[lane] : LOAD(input[lane]));
      T factor = has_grad ? LOAD(grad[row * channels + lane]) : distance;
      plain[lane] += factor;
      product[lane] += factor * distance;
    }
  }
#pragma omp simd
  for (int lane = 0; lane < lanes; lane++) {
    double shift = has_grad ? 0 : (double)LOAD(input[lane]) - center[lane];
    add_block(&sums[channel + lane], plain[lane], product[lane], shift, (double)rows);
  }
}

ALWAYS_INLINE void TYPED(sum_part)(const Summation *summation, int64_t part, bool has_grad) {
  int64_t outer = summation->input->shape[0], channels = summation->input->shape[1];
  int64_t end = outer * (part + 1) / summation->parts;
  ChannelSum *sums = summation->sums + part * channels;
  int64_t band = channel_band_rows(summation->input);
  for (int64_t top = outer * part / summation->parts; top < end; top += band) {
    int64_t bottom = smaller(top + band, end);
    const S *grads = has_grad ? TYPED(band_of)(summation->grad, summation->grad_generator, top, bottom - top) : NULL;
    for (int64_t first = top; first < bottom; first += BLOCK_ROWS) {
      int64_t rows = smaller(bottom - first, BLOCK_ROWS), channel = 0;
      const S *grad = has_grad ? grads + (first - top) * channels : NULL;
      for (; channel + LANES <= channels; channel += LANES) {
        TYPED(sum_lanes)(summation, sums, grad, first, rows, channel, LANES, has_grad);
      }
      for (; channel + FEW_LANES <= channels; channel += FEW_LANES) {
        TYPED(sum_lanes)(summation, sums, grad, first, rows, channel, FEW_LANES, has_grad);
      }
      for (; channel < channels; channel++) {
        TYPED(sum_lanes)(summation, sums, grad, first, rows, channel, 1, has_grad);
      }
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

ALWAYS_INLINE void TYPED(sum_run)(ChannelSum *sum, const S *input, const S *grad, int64_t count, T center) {
  T pivot = grad ? center : LOAD(input[0]), plain = 0, product = 0;
#pragma omp simd reduction(+ : plain, product)
  for (int64_t i = 0; i < count; i++) {
    T distance = LOAD(input[i]) - pivot, factor = grad ? LOAD(grad[i]) : distance;
    plain += factor;
    product += factor * distance;
  }
  add_block(sum, plain, product, (double)pivot - center, (double)count);
}

VECTORISED static void TYPED(sum_runs)(void *context, int64_t begin, int64_t end) {
  const Summation *summation = context;
  const int64_t *shape = summation->input->shape;
  const S *input = summation->input->data, *grad = summation->grad ? summation->grad->data : NULL;
  const T *center = summation->center->data;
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

// What an affine pass reads for each channel, where the compiler can see that no store changes it.
typedef struct TYPED(Terms) {
  const T *center, *scale, *offset, *grad_scale;
  T least;
} TYPED(Terms);

ALWAYS_INLINE TYPED(Terms) TYPED(terms_of)(const ChannelAffine *affine) {
  return (TYPED(Terms)){affine->center->data, affine->scale->data, affine->offset->data,
                        affine->grad ? affine->grad_scale->data : NULL, affine->has_relu ? 0 : -INFINITY};
}

// `count` adjacent values: of one channel if `step` is 0, and of successive channels if it is 1.
ALWAYS_INLINE void TYPED(affine_values)(Ending ending, const TYPED(Terms) * terms, S *output, const S *input,
                                        const S *other, int64_t count, int64_t channel, int step) {
#pragma omp simd
  for (int64_t i = 0; i < count; i++) {
    int64_t c = channel + i * step;
    T value = (LOAD(input[i]) - terms->center[c]) * terms->scale[c] + terms->offset[c];
    if (ending == ADD_GRAD) {
      output[i] = STORE(value + LOAD(other[i]) * terms->grad_scale[c]);
    } else {
      value = ending == ADD_ADDEND ? ROUND(value) + LOAD(other[i]) : value;
      output[i] = STORE(value < terms->least ? terms->least : value);
    }
  }
}

// `output` and `other` begin at row `first`.
ALWAYS_INLINE void TYPED(affine_band)(Ending ending, const ChannelAffine *affine, S *output, const S *other,
                                      int64_t first, int64_t rows) {
  TYPED(Terms) terms = TYPED(terms_of)(affine);
  int64_t channels = affine->input->shape[1];
  const S *input = (const S *)affine->input->data + first * channels;
  for (int64_t row = 0; row < rows; row++, output += channels, input += channels, other += channels) {
    int64_t c = 0;
    for (; c + LANES <= channels; c += LANES) {
      prefetch_ahead(input + c);
      prefetch_ahead(output + c);
      TYPED(affine_values)(ending, &terms, output + c, input + c, other + c, LANES, c, 1);
    }
    for (; c + FEW_LANES <= channels; c += FEW_LANES) {
      TYPED(affine_values)(ending, &terms, output + c, input + c, other + c, FEW_LANES, c, 1);
    }
    for (; c < channels; c++) {
      TYPED(affine_values)(ending, &terms, output + c, input + c, other + c, 1, c, 1);
    }
  }
}

VECTORISED static void TYPED(affine_rows)(void *context, int64_t begin, int64_t end) {
  const ChannelAffine *affine = context;
  int64_t channels = affine->input->shape[1], band = channel_band_rows(affine->input);
  for (int64_t first = begin; first < end; first += band) {
    int64_t rows = smaller(band, end - first);
    S *output = (S *)affine->output->data + first * channels;
    if (affine->grad) {
      const S *grad = TYPED(band_of)(affine->grad, affine->grad_generator, first, rows);
      TYPED(affine_band)(ADD_GRAD, affine, output, grad, first, rows);
    } else if (affine->addend) {
      TYPED(affine_band)(ADD_ADDEND, affine, output, (const S *)affine->addend->data + first * channels, first, rows);
    } else {
      TYPED(affine_band)(ADD_NOTHING, affine, output, output, first, rows);
    }
  }
}

VECTORISED static void TYPED(affine_runs)(void *context, int64_t begin, int64_t end) {
  const ChannelAffine *affine = context;
  TYPED(Terms) terms = TYPED(terms_of)(affine);
  int64_t channels = affine->input->shape[1], inner = affine->input->shape[2];
  for (int64_t run = begin; run < end; run++) {
    int64_t start = run * inner, c = run % channels;
    S *output = (S *)affine->output->data + start;
    const S *input = (const S *)affine->input->data + start;
    if (affine->grad) {
      TYPED(affine_values)(ADD_GRAD, &terms, output, input, (const S *)affine->grad->data + start, inner, c, 0);
    } else if (affine->addend) {
      TYPED(affine_values)(ADD_ADDEND, &terms, output, input, (const S *)affine->addend->data + start, inner, c, 0);
    } else {
      TYPED(affine_values)(ADD_NOTHING, &terms, output, input, NULL, inner, c, 0);
    }
  }
}

// The loops of ctc.c, for the element type T.

ALWAYS_INLINE T *TYPED(states_at)(const Array *array, int64_t frame, int64_t sample) {
  return (T *)array->data + (frame * array->shape[1] + sample) * array->shape[2];
}

ALWAYS_INLINE T TYPED(log_of_sum)(T stay, T move, T skip) {
  T largest = stay > move ? stay : move;
  largest = skip > largest ? skip : largest;
  return largest + math_log(math_flushed_exp(stay - largest) + math_flushed_exp(move - largest) +
                            math_flushed_exp(skip - largest));
}

ALWAYS_INLINE T TYPED(after_emission)(T arrival, T emission) {
  return arrival + emission < (T)CTC_IMPOSSIBLE ? (T)CTC_IMPOSSIBLE : arrival + emission;
}

VECTORISED static void TYPED(forward_samples)(void *context, int64_t begin, int64_t end) {
  const Ctc *ctc = ((const Job *)context)->ctc;
  const T none = (T)CTC_IMPOSSIBLE;
  for (int64_t sample = begin, states = ctc->skips->shape[1]; sample < end; sample++) {
    const T *skips = (const T *)ctc->skips->data + sample * states;
    T *paths = (T *)ctc->totals->data + sample * states;
    for (int64_t s = 0; s < states; s++) {
      paths[s] = s == 0 ? 0 : none;
    }
    for (int64_t frame = 0; frame < ((const int64_t *)ctc->lengths->data)[sample]; frame++) {
      const T *emissions = TYPED(states_at)(ctc->emissions, frame, sample);
      T *arrivals = TYPED(states_at)(ctc->arrivals, frame, sample);
      for (int64_t s = 0; s < 2 && s < states; s++) {
        arrivals[s] = TYPED(log_of_sum)(paths[s], s > 0 ? paths[0] : none, none);
      }
#pragma omp simd
      for (int64_t s = 2; s < states; s++) {
        arrivals[s] = TYPED(log_of_sum)(paths[s], paths[s - 1], paths[s - 2] + skips[s]);
      }
#pragma omp simd
      for (int64_t s = 0; s < states; s++) {
        paths[s] = TYPED(after_emission)(arrivals[s], emissions[s]);
      }
    }
  }
}

// A state's gradient is that of each state that it leads to, times its share of the arrivals there.
VECTORISED static void TYPED(backward_samples)(void *context, int64_t begin, int64_t end) {
  const Ctc *ctc = ((const Job *)context)->ctc;
  const Array *gradient = ((const Job *)context)->gradient;
  for (int64_t sample = begin, states = ctc->skips->shape[1]; sample < end; sample++) {
    const T *skips = (const T *)ctc->skips->data + sample * states;
    int64_t length = ((const int64_t *)ctc->lengths->data)[sample];
    for (int64_t frame = length; frame < gradient->shape[0]; frame++) {
      memset(TYPED(states_at)(gradient, frame, sample), 0, states * sizeof(T));
    }
    if (length > 0) {
      memcpy(TYPED(states_at)(gradient, length - 1, sample), (const T *)ctc->totals->data + sample * states,
             states * sizeof(T));
    }
    for (int64_t frame = length - 2; frame >= 0; frame--) {
      const T *emissions = TYPED(states_at)(ctc->emissions, frame, sample),
              *arrivals = TYPED(states_at)(ctc->arrivals, frame, sample);
      const T *next = TYPED(states_at)(ctc->arrivals, frame + 1, sample),
              *given = TYPED(states_at)(gradient, frame + 1, sample);
      T *found = memset(TYPED(states_at)(gradient, frame, sample), 0, states * sizeof(T));
      for (int step = 0; step <= 2; step++) {
        T may_bar = step == 2;
#pragma omp simd
        for (int64_t s = 0; s < states - step; s++) {
          T path = TYPED(after_emission)(arrivals[s], emissions[s]) + may_bar * skips[s + step];
          found[s] += given[s + step] * math_flushed_exp(path - next[s + step]);
        }
      }
    }
  }
}

// The optimisers' update of one element, once for all devices. Valid as C and as CUDA C++.
#ifndef DDP_KERNELS_MATH_OPTIMIZERS_H
#define DDP_KERNELS_MATH_OPTIMIZERS_H

#include <float.h>

#include "kernels/math/scalar.h"

typedef enum OptimizerRule { RULE_SGD, RULE_ADAM, RULE_RMSPROP } OptimizerRule;

// What a rule may remember of each element:
//             MOMENTUM          SQUARE       EXTRA
//   SGD       momentum_buffer
//   Adam      exp_avg           exp_avg_sq   max_exp_avg_sq (amsgrad)
//   RMSprop   momentum_buffer   square_avg   grad_avg (centered)
// A 16-bit parameter also has a MASTER, its float32 value, in which the updates add up. Where that no longer rounds to
// the parameter, something else has changed the element, and the master starts again from it.
enum { STATE_MOMENTUM, STATE_SQUARE, STATE_EXTRA, STATE_MASTER, STATE_SLOTS };

typedef struct OptimizerSettings {
  OptimizerRule rule;
  bool uses[STATE_MASTER];
  bool maximize, nesterov;
  bool decouples_decay; // Weight decay shrinks the parameter, rather than adding to the gradient.
  double learning_rate, weight_decay, epsilon;
  double momentum, dampening; // Both are Adam's first beta.
  double square_decay;        // Adam's second beta, and RMSprop's alpha.
} OptimizerSettings;

// One parameter. All arrays are dense and of one layout; the state is of the parameter's arithmetic type.
typedef struct OptimizerItem {
  void *parameter;
  const void *gradient;
  void *state[STATE_SLOTS]; // NULL where it has none.
  int64_t count;
  int64_t step; // Counts from 1, when the state is new.
} OptimizerItem;

// The dense memory of one gradient, which is not empty.
typedef struct GradientSpan {
  void *data;
  int64_t count;
} GradientSpan;

// The settings as factors, worked out in double once for each parameter.
#define DEFINE_FACTORS(T) \
  typedef struct Factors_##T { \
    T sign, decay, shrink, rate, epsilon, lookahead; \
    T momentum_kept, momentum_added, square_kept, square_added, root_scale; \
  } Factors_##T; \
  PORTABLE Factors_##T optimizer_factors_##T(const OptimizerSettings *settings, const OptimizerItem *item) { \
    bool is_adam = settings->rule == RULE_ADAM; \
    double step = (double)item->step; \
    Factors_##T factors; \
    factors.sign = settings->maximize ? -1 : 1; \
    factors.decay = (T)(settings->decouples_decay ? 0 : settings->weight_decay); \
    factors.shrink = (T)(settings->decouples_decay ? 1 - settings->learning_rate * settings->weight_decay : 1); \
    factors.rate = (T)(settings->learning_rate / (is_adam ? 1 - pow(settings->momentum, step) : 1)); \
    factors.epsilon = (T)settings->epsilon; \
    factors.lookahead = (T)(settings->nesterov ? settings->momentum : 0); \
    factors.momentum_kept = (T)settings->momentum; \
    factors.momentum_added = (T)(item->step == 1 && !is_adam ? 1 : 1 - settings->dampening); \
    factors.square_kept = (T)settings->square_decay; \
    factors.square_added = (T)(1 - settings->square_decay); \
    factors.root_scale = (T)(is_adam ? 1 / sqrt(1 - pow(settings->square_decay, step)) : 1); \
    return factors; \
  }

// Far above the root of any mean square that is built of subnormal terms, which is about 1e-17.
#define EPSILON_THAT_HIDES 1e-10

// The momentum of a weight without gradient would decay into the subnormals and stay there, where arithmetic is slow.
// So would its mean square, which may go only where epsilon hides it and nothing is subtracted from it.
#define DEFINE_UPDATE(T, smallest_normal) \
  SCALAR T add_to_momentum_##T(const Factors_##T *factors, T *momentum, T value) { \
    T sum = factors->momentum_kept * *momentum + factors->momentum_added * value; \
    *momentum = math_abs(sum) < (smallest_normal) ? 0 : sum; \
    return *momentum; \
  } \
  SCALAR T optimizer_update_##T(OptimizerRule rule, bool has_momentum, bool has_extra, const Factors_##T *factors, \
                                T parameter, T gradient, T *momentum, T *square, T *extra) { \
    T decayed = factors->sign * gradient + factors->decay * (factors->decay != 0 ? parameter : 0); \
    T direction = decayed; \
    if (rule != RULE_SGD) { \
      T sum = factors->square_kept * *square + factors->square_added * decayed * decayed; \
      T negligible = \
          factors->epsilon >= (T)EPSILON_THAT_HIDES && !(rule == RULE_RMSPROP && has_extra) ? (smallest_normal) : 0; \
      *square = sum < negligible ? 0 : sum; \
    } \
    if (rule == RULE_SGD && has_momentum) { \
      T velocity = add_to_momentum_##T(factors, momentum, decayed); \
      T ahead = decayed + factors->lookahead * velocity; \
      direction = factors->lookahead != 0 ? ahead : velocity; \
    } else if (rule == RULE_ADAM) { \
      if (has_extra) { \
        *extra = math_max(*extra, *square); \
      } \
      T root = math_sqrt(has_extra ? *extra : *square) * factors->root_scale; \
      direction = add_to_momentum_##T(factors, momentum, decayed) / (root + factors->epsilon); \
    } else if (rule == RULE_RMSPROP) { \
      if (has_extra) { \
        *extra += factors->square_added * (decayed - *extra); \
      } \
      direction = decayed / (math_sqrt(has_extra ? *square - *extra * *extra : *square) + factors->epsilon); \
      direction = has_momentum ? add_to_momentum_##T(factors, momentum, direction) : direction; \
    } \
    return parameter * factors->shrink - factors->rate * direction; \
  }

DEFINE_FACTORS(float)
DEFINE_FACTORS(double)
DEFINE_UPDATE(float, FLT_MIN)
DEFINE_UPDATE(double, DBL_MIN)
#undef DEFINE_FACTORS
#undef DEFINE_UPDATE

#endif

#include "autograd/backward_helpers.h"

BackwardHelpers backward_helpers;

void backward_set_observer(const BackwardObserver *given) { backward_helpers.observer = given; }
void backward_set_split_gradients(const SplitGradients *given) { backward_helpers.split_gradients = given; }
void backward_set_sharding(const ShardedBackward *given) { backward_helpers.sharding = given; }
void backward_set_inspector(StepInspector *given) { backward_helpers.inspector = given; }
void backward_set_arithmetic(const GradientArithmetic *given) { backward_helpers.arithmetic = given; }

#include "core/latest_batch.h"

LatestBatch latest_batch;

// The random streams, as ddp.h shows them.
#include "core/random.h"

void ddp_random_save(ddp_random_stream *stream) { random_save(stream); }
void ddp_random_resume(const ddp_random_stream *stream) { random_resume(stream); }

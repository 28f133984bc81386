// The entry point for CSV files.
#include "io/csv/table.h"

ddp_status ddp_csv_read(const ddp_csv_request *request, ddp_csv_table *table) {
  GUARD_BEGIN;
  modes.subject = "read_csv";
  *table = csv_read(request);
  retain(table->values);
  retain(table->names);
  GUARD_END;
}

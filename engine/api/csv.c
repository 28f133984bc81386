// The entry point for CSV files.
#include "io/csv/table.h"

ddp_status ddp_csv_read(const ddp_csv_request *request, ddp_csv_table *table) {
  GUARD_BEGIN;
  modes.subject = "read_csv";
  CsvTable read = csv_read(request);
  table->values = retain(read.values);
  table->names = retain(read.names);
  for (int i = 0; i < request->label_count; i++) {
    table->classes[i] = retain(read.classes[i]);
  }
  for (int i = 0; i < request->string_count; i++) {
    table->strings[i] = retain(read.strings[i]);
  }
  GUARD_END;
}

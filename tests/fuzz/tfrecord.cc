#include "camshaft/tf/record.h"
#include "fuzz.h"
#include "scratch_file.h"

void camshaft::fuzz(Bytes input) {
  tf::RecordReader reader(scratch_file("records", as_text(input)));
  while (reader.next()) {
  }
}

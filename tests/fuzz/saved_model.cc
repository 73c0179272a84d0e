#include "camshaft/tf/saved_model.h"

#include "fuzz.h"
#include "lower_model.h"
#include "scratch_file.h"

// The input is a SavedModel's three files, with a separator between them.
void camshaft::fuzz(Bytes input) {
  constexpr std::string_view kSeparator = "<next file>";
  std::string_view rest = as_text(input);
  std::filesystem::path last;
  for (const char* name : {"variables/variables.index", "variables/variables.data-00000-of-00001", "saved_model.pb"}) {
    const std::string_view contents = rest.substr(0, rest.find(kSeparator));
    rest.remove_prefix(std::min(rest.size(), contents.size() + kSeparator.size()));
    last = scratch_file(name, contents);
  }
  lower_model(*tf::open_saved_model(last.parent_path()));
}

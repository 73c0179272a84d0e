// From the command line to a session and the values to run it on.
#pragma once

#include "camshaft/session.h"
#include "commands.h"

namespace camshaft::cli {

/// Reads NAME=1x3x224x224 or NAME=MIN:OPT:MAX.
void add_shape(std::string_view text, Profile& shapes);

/// The options, with --shape as their profile.
Options build_options(const Arguments& arguments);
Session open_session(const Arguments& arguments);

/// The session in the precision that --calibration leads to, which is reported. Without that flag, the session itself.
Session calibrated(const Session& session, const Arguments& arguments);

/// The values of --input and --inputs. Arrays NAME.0, NAME.1... make up a sequence.
NamedData read_inputs(const Arguments& arguments, const Session& session);
/// The same, with values made up for the inputs that have none.
NamedData read_or_make_inputs(const Arguments& arguments, const Session& session);

/// Floats spread over 0 to 1, and ones for other types: valid as masks, indices and token ids.
Tensor make_up(DType dtype, const Sizes& shape);

}  // namespace camshaft::cli

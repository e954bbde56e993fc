// Graphs by number, for the frameworks whose operators can be given nothing but tensors.
#pragma once

#include <cstdint>
#include <optional>

#include "rowfold/graph.h"

namespace rowfold::bindings {

/// The graph with this number, while something in Python holds it. Any thread may call it, with or
/// without the GIL.
std::optional<Graph> find_graph(int64_t number);

}  // namespace rowfold::bindings

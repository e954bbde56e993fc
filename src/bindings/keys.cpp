#include "bindings/keys.h"

#include <nanobind/stl/optional.h>

#include <memory>
#include <mutex>
#include <unordered_map>

#include "bindings/arrays.h"

namespace rowfold::bindings {
namespace {

struct Entry;

struct Registry {
  std::mutex mutex;
  std::unordered_map<int64_t, std::weak_ptr<Entry>> entries;
};

// Never destroyed: a framework's threads may outlive this library's static objects.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

struct Entry {
  Entry(int64_t number, Graph graph) : number(number), graph(std::move(graph)) {}
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;
  ~Entry() {
    const std::lock_guard lock(registry().mutex);
    registry().entries.erase(number);
  }

  int64_t number;
  Graph graph;
};

/// A graph keeps its number while one of these lives.
struct Hold {
  std::shared_ptr<Entry> entry;
};

Hold add(int64_t number, const Graph& graph) {
  Hold hold{std::make_shared<Entry>(number, graph)};
  const std::lock_guard lock(registry().mutex);
  registry().entries[number] = hold.entry;
  return hold;
}

Hold hold(int64_t number) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().entries.find(number);
  return {found == registry().entries.end() ? nullptr : found->second.lock()};
}

}  // namespace

std::optional<Graph> find_graph(int64_t number) {
  const Hold found = hold(number);
  return found.entry ? std::optional(found.entry->graph) : std::nullopt;
}

void bind_keys(nanobind::module_& module) {
  const nanobind::class_<Hold> opaque(module, "Hold");
  module.def("add_graph", add);
  module.def("hold_graph", hold);
  module.def("find_graph", find_graph);
}

}  // namespace rowfold::bindings

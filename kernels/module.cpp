// The Python module. It takes NumPy arrays, and checks every shape and index before a kernel runs.
// Calls keep the GIL, which is what gives the thread pool one caller at a time.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "choose.h"
#include "threads.h"
#include "weights.h"

namespace py = pybind11;
using namespace py::literals;

namespace seqserve {
namespace {

template <class T>
using Array = py::array_t<T, py::array::c_style>;
using Floats = Array<float>;
using MaybeFloats = std::optional<Floats>;

void require(bool holds, const char* what) {
  if (!holds) throw py::value_error(what);
}

bool is_shaped(const py::array& array, Index rows, Index columns) {
  return array.ndim() == 2 && array.shape(0) == rows && array.shape(1) == columns;
}

void require_within(const Array<int32_t>& indexes, Index size) {
  const auto is_within = [&](int32_t index) { return 0 <= index && index < size; };
  if (!std::all_of(indexes.data(), indexes.data() + indexes.size(), is_within)) {
    throw py::index_error("index out of range");
  }
}

const float* data_of(const MaybeFloats& array) { return array ? array->data() : nullptr; }

std::vector<const Kernels*> supported() {
  std::vector<const Kernels*> found;
#if defined(__x86_64__)
  const bool has_avx512 = __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (has_avx512 && __builtin_cpu_supports("avx512vnni")) found.push_back(&kAvx512Vnni);
  if (has_avx512) found.push_back(&kAvx512);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) found.push_back(&kAvx2);
#elif defined(__aarch64__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) found.push_back(&kNeonDot);
#endif
  found.push_back(&kPortable);
  return found;
}

class Linear {
 public:
  // With no `integers`, it takes the narrowest float that changes no value.
  Linear(const Kernels& kernels, const Floats& weight, MaybeFloats bias,
         std::optional<Format> integers)
      : kernels_(kernels), bias_(std::move(bias)) {
    require(weight.ndim() == 2 && weight.size() > 0, "a weight is [outputs, inputs]");
    require(!bias_ || bias_->size() == weight.shape(0), "a bias is [outputs]");
    const Index outputs = weight.shape(0), inputs = weight.shape(1);
    if (integers) balance_ = Floats(inputs, balance_of(weight.data(), outputs, inputs).data());
    const Format format = integers ? *integers : narrowest(weight.data(), weight.size());
    matrix_ = {format, outputs, inputs, nullptr, data_of(bias_), data_of(balance_)};
    memory_ = allocate_weights(kernels.matrix_bytes(matrix_));
    matrix_.panels = memory_.get();
    kernels.pack(matrix_, weight.data());
  }

  Format format() const { return matrix_.format; }
  const Matrix& matrix() const { return matrix_; }

  Floats multiply(const Floats& x, int activation, const MaybeFloats& times,
                  const MaybeFloats& plus) const {
    const Index rows = x.shape(0);
    require(is_shaped(x, rows, matrix_.inputs), "x is [rows, inputs]");
    require((!times || is_shaped(*times, rows, matrix_.outputs)) &&
                (!plus || is_shaped(*plus, rows, matrix_.outputs)),
            "times and plus are [rows, outputs]");
    Floats y({rows, matrix_.outputs});
    kernels_.multiply(matrix_, {x.data(), rows, static_cast<Activation>(activation), data_of(times),
                                data_of(plus), y.mutable_data()});
    return y;
  }

  Floats rows(const Array<int32_t>& ids) const {
    require_within(ids, matrix_.outputs);
    Floats y({ids.size(), matrix_.inputs});
    float* to = y.mutable_data();
    parallel(ids.size(), 16 * y.size(), [&](Index i) {
      kernels_.unpack_row(matrix_, ids.data()[i], to + i * matrix_.inputs);
    });
    return y;
  }

 private:
  const Kernels& kernels_;
  MaybeFloats bias_, balance_;
  std::shared_ptr<std::byte> memory_;
  Matrix matrix_;
};

// An output head, with a copy in int16 that screens its vocabulary.
struct ScreenedHead {
  Linear exact, rough;
  Screen screen;

  ScreenedHead(const Kernels& kernels, const Floats& weight, const MaybeFloats& bias)
      : exact(kernels, weight, bias, {}),
        rough(kernels, weight, bias, Format::int16),
        screen{kernels, exact.matrix(), rough.matrix(),
               longest_row(weight.data(), weight.shape(0),
                           {rough.matrix().balance, static_cast<size_t>(weight.shape(1))})} {}
};

// A step's logits. Those of a screened head wait for `compute`, which says which must be exact.
class Logits {
 public:
  explicit Logits(Floats values) : values_(std::move(values)) {
    require(values_.ndim() == 2 && values_.shape(1) > 0, "logits are [rows, vocabulary]");
    for (Index row = 0; row < rows(); ++row) places_.emplace_back(row, Screening{});
  }

  Logits(const ScreenedHead& head, const Floats& x)
      : values_({x.shape(0), head.screen.head.outputs}),
        screen_(&head.screen),
        x_(x.data(), x.data() + x.size()) {
    require(is_shaped(x, rows(), screen_->head.inputs), "x is [rows, inputs]");
  }

  Index rows() const { return values_.shape(0); }
  Index vocabulary() const { return values_.shape(1); }

  void compute(const Array<int32_t>& exact_rows) {
    require_within(exact_rows, rows());
    if (places_.empty() && screen_) {
      std::vector<bool> is_exact(rows());
      for (const int32_t row : std::span(exact_rows.data(), exact_rows.size()))
        is_exact[row] = true;
      places_ = screen_->multiply(x_, is_exact, values_.mutable_data());
    }
  }

  // Only one thread at a time may ask for the same row.
  LogitRow& row(const Kernels& kernels, Index row) {
    const auto& [place, screening] = places_[row];
    // Only a screened row is written to, and that one is our own.
    auto* values = const_cast<float*>(values_.data()) + place * vocabulary();
    return rows_[row] ? *rows_[row] : rows_[row].emplace(kernels, values, vocabulary(), screening);
  }

 private:
  Floats values_;
  const Screen* screen_ = nullptr;
  std::vector<float> x_;
  std::vector<std::pair<Index, Screening>> places_;
  std::vector<std::optional<LogitRow>> rows_{static_cast<size_t>(values_.shape(0))};
};

struct Normaliser {
  const Kernels& kernels;
  Floats weight;
  MaybeFloats bias;
  float epsilon;

  Floats operator()(const Floats& x) const {
    require(is_shaped(x, x.shape(0), weight.size()) && (!bias || bias->size() == weight.size()),
            "x, weight and bias differ in width");
    Floats y({x.shape(0), x.shape(1)});
    const Norm norm{weight.size(), weight.data(), data_of(bias), epsilon};
    kernels.normalise(norm, x.data(), x.shape(0), y.mutable_data());
    return y;
  }
};

Pages pages_of(py::array& pool, Index width) {
  require(pool.dtype().kind() == 'f' && pool.itemsize() <= 4 && pool.ndim() == 2 &&
              pool.shape(1) == width && pool.strides(1) == pool.itemsize(),
          "a pool is [pages, 2 * inner], of float32 or float16");
  return {static_cast<std::byte*>(pool.mutable_data()), pool.itemsize() == 2, pool.strides(0)};
}

// Writes the last columns of each row of x to its page.
void store(const Kernels& kernels, py::array pool, const Array<int32_t>& pages, const Floats& x) {
  const Index width = pool.shape(1), stride = x.shape(1);
  const Pages to = pages_of(pool, width);
  require(is_shaped(x, pages.size(), stride) && stride >= width, "x has a row for each page");
  require_within(pages, pool.shape(0));
  parallel(pages.size(), x.size(), [&](Index i) {
    kernels.store(to, pages.data()[i], x.data() + (i + 1) * stride - width, width);
  });
}

// Made once for a pass, and called in every layer.
class Attender {
 public:
  // With no `table`, each span attends to itself.
  Attender(const Kernels& kernels, Heads heads, const Array<int32_t>& spans,
           const std::optional<Array<int32_t>>& table, bool is_causal)
      : kernels_(kernels), heads_(heads), is_cached_(table), is_causal_(is_causal) {
    require(heads.count > 0 && heads.size > 0, "heads have a count and a size");
    require(is_shaped(spans, spans.shape(0), 2) && spans.size(), "a span is [queries, keys]");
    int32_t keys = 0;
    for (Index i = 0; i < spans.shape(0); ++i) {
      const Span span{queries_, spans.at(i, 0), keys, spans.at(i, 1)};
      require(span.queries > 0 && span.keys >= (is_causal ? span.queries : 1), "a span lacks keys");
      spans_.push_back(span);
      queries_ += span.queries;
      keys += span.keys;
    }
    if (table) {
      require(table->size() == keys, "the table has a page for each key");
      table_.assign(table->data(), table->data() + keys);
      last_page_ = std::ranges::max(table_);
      require_within(*table, Index{last_page_} + 1);
    }
  }

  Floats operator()(const Floats& x, std::optional<py::array> pool, const MaybeFloats& bias) const {
    const Index inner = heads_.count * heads_.size, stride = x.shape(1);
    require(is_shaped(x, queries_, stride) && stride >= (is_cached_ ? 1 : 3) * inner,
            "x has a row for each query");
    Heads heads = heads_;
    if (bias) {
      heads.bias = bias->data();
      heads.reach = bias->shape(1) / 2;
      require(is_shaped(*bias, heads.count, 2 * heads.reach + 1), "a bias is [heads, offsets]");
    }
    Floats y({Index{queries_}, inner});
    const Attention attention{heads,    spans_.data(), std::ssize(spans_),
                              x.data(), stride,        y.mutable_data()};
    if (is_cached_) {
      require(pool && last_page_ < pool->shape(0), "a page is outside the pool");
      kernels_.attend_cached(attention, pages_of(*pool, 2 * inner), table_.data(), is_causal_);
    } else {
      kernels_.attend_within(attention);
    }
    return y;
  }

 private:
  const Kernels& kernels_;
  Heads heads_;
  bool is_cached_, is_causal_;
  std::vector<Span> spans_;
  std::vector<int32_t> table_;
  int32_t queries_ = 0, last_page_ = 0;
};

py::tuple choose_all(const Kernels& kernels, Logits& logits, const Array<Choice>& choices,
                     const Array<Edit>& edits, const Array<uint32_t>& masks, Index count,
                     const Array<int32_t>& exact_rows) {
  const Index vocabulary = logits.vocabulary(), words = (vocabulary + 31) / 32;
  const Index size = choices.size();
  require(count > 0, "a choice takes a token or more");
  require(!masks.size() || is_shaped(masks, masks.shape(0), words), "a mask has a bit a token");
  for (const Choice& one : std::span(choices.data(), choices.size())) {
    require(0 <= one.row && one.row < logits.rows() && one.given < vocabulary &&
                one.mask < masks.size() / words && 0 <= one.first_edit &&
                one.first_edit <= one.end_edit && one.end_edit <= edits.size(),
            "a choice is out of range");
  }
  for (const Edit& edit : std::span(edits.data(), edits.size())) {
    require(0 <= edit.token && edit.token < vocabulary, "an edit is out of range");
  }
  Array<int32_t> tokens({size, count}), best(size);
  Floats scores({size, count}), logprobs({size, count});
  const Chosen all{count, tokens.mutable_data(), scores.mutable_data(), logprobs.mutable_data(),
                   best.mutable_data()};
  logits.compute(exact_rows);
  std::vector<std::vector<Index>> by_row(logits.rows());
  for (Index i = 0; i < size; ++i) by_row[choices.data()[i].row].push_back(i);
  parallel(logits.rows(), size * vocabulary, [&](Index row) {
    for (const Index i : by_row[row]) {
      choose(kernels, logits.row(kernels, row), choices.data()[i], edits.data(), masks.data(),
             all.after(i));
    }
  });
  return py::make_tuple(tokens, scores, logprobs, best);
}

}  // namespace

PYBIND11_MODULE(_kernels, module) {
  PYBIND11_NUMPY_DTYPE(Choice, row, given, mask, scale, first_edit, end_edit, key, stream,
                       temperature, top_k, top_p, min_p, typical_p, epsilon, eta);
  PYBIND11_NUMPY_DTYPE(Edit, token, add, if_negative, if_positive);
  py::enum_<Format>(module, "Format")
      .value("float32", Format::float32)
      .value("bfloat16", Format::bfloat16)
      .value("float16", Format::float16)
      .value("int8", Format::int8);
  py::class_<Linear>(module, "Linear")
      .def("__call__", &Linear::multiply, "x"_a, "activation"_a = 0, "times"_a = py::none(),
           "plus"_a = py::none())
      .def("rows", &Linear::rows)
      .def_property_readonly("format", &Linear::format);
  py::class_<Logits>(module, "Logits").def(py::init<Floats>());
  py::class_<ScreenedHead>(module, "ScreenedHead")
      .def(
          "__call__",
          [](const ScreenedHead& head, const Floats& x) {
            return std::make_unique<Logits>(head, x);
          },
          py::keep_alive<0, 1>())
      .def("rows", [](const ScreenedHead& head, const Array<int32_t>& ids) {
        return head.exact.rows(ids);
      });
  py::class_<Normaliser>(module, "Norm").def("__call__", &Normaliser::operator());
  py::class_<Attender>(module, "Attention").def("__call__", &Attender::operator());
  py::class_<Kernels>(module, "Kernels")
      .def_readonly("name", &Kernels::name)
      .def_readonly("has_fast_int16", &Kernels::has_fast_int16)
      .def("linear",
           [](const Kernels& kernels, const Floats& weight, MaybeFloats bias, bool quantise) {
             return Linear(kernels, weight, bias,
                           quantise ? std::optional(Format::int8) : std::nullopt);
           })
      .def("screened_head", [](const Kernels& kernels, const Floats& weight,
                               MaybeFloats bias) { return ScreenedHead(kernels, weight, bias); })
      .def("norm", [](const Kernels& kernels, Floats weight, MaybeFloats bias,
                      float epsilon) { return Normaliser{kernels, weight, bias, epsilon}; })
      .def("attention",
           [](const Kernels& kernels, Index heads, Index size, float scale,
              const Array<int32_t>& spans, const std::optional<Array<int32_t>>& table,
              bool is_causal) {
             return Attender(kernels, {heads, size, scale, nullptr, 0}, spans, table, is_causal);
           })
      .def("activate",
           [](const Kernels& kernels, const Floats& x, int activation) {
             require(x.ndim() == 2, "x is [rows, width]");
             Floats y({x.shape(0), x.shape(1)});
             kernels.activate(static_cast<Activation>(activation), x.data(), x.size(),
                              y.mutable_data());
             return y;
           })
      .def("store", store)
      .def("choose", choose_all);
  module.def("supported", supported, py::return_value_policy::reference, "The best first.");
  module.def("set_threads", set_threads);
}

}  // namespace seqserve

// The decoder's attention: a few queries over pages, which are read where they lie.
//
// A query's arithmetic does not depend on the others in its span, so neither do its results.
#pragma once

#include "functions.h"

namespace seqserve {
namespace {

constexpr Index kQueriesAtOnce = 16;

INLINE void add_bias(const Heads& heads, Index head, Index position, float* scores, Index keys) {
  const float* bias = heads.bias + head * (2 * heads.reach + 1) + heads.reach;
  const Index near = max<Index>(position - heads.reach, 0);
  const Index far = min(position + heads.reach, keys);
  const float before = bias[-heads.reach], after = bias[heads.reach];
  for (Index key = 0; key < near; ++key) scores[key] += before;
  for (Index key = near; key < far; key += kLanes) {
    const Index left = far - key;
    save(scores + key, load(scores + key, left) + load(bias + (key - position), left), left);
  }
  for (Index key = far; key < keys; ++key) scores[key] += after;
}

void store(const Pages& pages, int32_t page, const float* x, Index width) {
  std::byte* to = pages.data + page * pages.stride;
  if (!pages.is_half) return (void)__builtin_memcpy(to, x, static_cast<size_t>(width) * sizeof *x);
  for (Index i = 0; i < width; i += kLanes) {
    const Halves halves = narrow(load(x + i, width - i));
    __builtin_memcpy(to + 2 * i, &halves, static_cast<size_t>(2 * min(kLanes, width - i)));
  }
}

// Some heads of some queries of one span. Size is the heads' size, or 0 if it is not a constant.
template <class Stored, Index Size>
struct CachedTask {
  const Attention& attention;
  const Pages& pages;
  const int32_t* table;
  Index first_head, heads, first_query, queries;
  Index keys;  // of the last query
  bool is_causal;
  Index stride = round_up(keys, kLanes) + kLanes;
  float* scores = scratch(Scratch::own, heads * queries * stride);  // [heads][queries][stride]

  INLINE Index size() const { return Size ? Size : attention.heads.size; }
  INLINE Index inner() const { return attention.heads.count * size(); }
  INLINE Index keys_of(Index query) const {
    return is_causal ? keys - (queries - 1 - query) : keys;
  }
  INLINE float* scores_of(Index head, Index query) const {
    return scores + (head * queries + query) * stride;
  }
  INLINE float* output(Index head, Index query) const {
    return attention.y + (first_query + query) * inner() + (first_head + head) * size();
  }

  // Calls visit(key, head, lines, at): lines[i] + at is that head's part of page key + i.
  template <class Visit>
  INLINE void each_block(Index offset, const Visit& visit) const {
    const Stored* lines[2 * kLanes];
    for (Index key = 0; key < keys; key += kLanes) {
      for (Index i = 0; i < 2 * kLanes; ++i) {
        const std::byte* page = pages.data + table[min(key + i, keys - 1)] * pages.stride;
        lines[i] = reinterpret_cast<const Stored*>(page) + offset + first_head * size();
      }
      for (Index head = 0; head < heads; ++head) {
        // The next block is fetched a page at a time, which memory serves fastest.
        for (Index i = kLanes * head / heads; i < kLanes * (head + 1) / heads; ++i) {
          for (Index at = 0; at < heads * size(); at += kLine / Index{sizeof(Stored)}) {
            __builtin_prefetch(lines[kLanes + i] + at, 0, 2);
          }
        }
        visit(key, head, lines, head * size());
      }
    }
  }

  void score() const {
    each_block(0, [&](Index key, Index head, const Stored* const* lines, Index at) {
      for (Index query = 0; query < queries; ++query) {
        const float* q = attention.queries + (first_query + query) * attention.query_stride +
                         (first_head + head) * size();
        Vec parts[kLanes] = {};
        for (Index d = 0; d < size(); d += kLanes) {
          const Index left = Size ? kLanes : size() - d;
          const Vec part = load(q + d, left);
          UNROLL for (Index i = 0; i < kLanes; ++i) parts[i] +=
              part * load(lines[i] + at + d, left);
        }
        save(scores_of(head, query) + key, totals(parts) * attention.heads.scale);
      }
    });
  }

  void weigh() const {
    for (Index head = 0; head < heads; ++head) {
      for (Index query = 0; query < queries; ++query) {
        float* own = scores_of(head, query);
        const Index count = keys_of(query);
        if (attention.heads.bias)
          add_bias(attention.heads, first_head + head, count - 1, own, count);
        const float scale = softmax(own, count);
        for (Index i = 0; i < count; i += kLanes) save(own + i, load(own + i) * scale);
      }
    }
  }

  void gather() const {
    constexpr Index kParts = Size ? min<Index>(Size / kLanes, 8) : 1;
    each_block(inner(), [&](Index key, Index head, const Stored* const* lines, Index at) {
      for (Index query = 0; query < queries; ++query) {
        const float* weights = scores_of(head, query) + key;
        const Index count = min(kLanes, keys_of(query) - key);
        float* y = output(head, query);
        for (Index d = 0; d < size(); d += kParts * kLanes) {
          const Index left = Size ? kLanes : size() - d;
          Vec parts[kParts] = {};
          for (Index i = 0; i < count; ++i) {
            UNROLL for (Index v = 0; v < kParts; ++v) {
              parts[v] += weights[i] * load(lines[i] + at + d + v * kLanes, left);
            }
          }
          UNROLL for (Index v = 0; v < kParts; ++v) {
            float* to = y + d + v * kLanes;
            save(to, key ? load(to, left) + parts[v] : parts[v], left);
          }
        }
      }
    });
  }
};

template <class Stored, Index Size>
void attend_pages(const Attention& attention, const Pages& pages, const int32_t* table,
                  bool is_causal) {
  const Index heads = attention.heads.count;
  Index work = 0;
  for (Index i = 0; i < attention.span_count; ++i) {
    work += Index{attention.spans[i].queries} * attention.spans[i].keys;
  }
  const Index parts = min(heads, ceil_div(threads(), attention.span_count) *
                                     (attention.span_count % threads() ? 2 : 1));
  const auto run = [&](Index task) {
    const Span& span = attention.spans[task / parts];
    const Index head = heads * (task % parts) / parts, end = heads * (task % parts + 1) / parts;
    for (Index query = 0; query < span.queries; query += kQueriesAtOnce) {
      const Index queries = min(kQueriesAtOnce, span.queries - query);
      const Index keys = is_causal ? span.keys - (span.queries - query - queries) : span.keys;
      const CachedTask<Stored, Size> own{attention, pages,      table + span.first_key,
                                         head,      end - head, span.first_query + query,
                                         queries,   keys,       is_causal};
      own.score();
      own.weigh();
      own.gather();
    }
  };
  parallel(attention.span_count * parts, 2 * work * heads * attention.heads.size, run);
}

void attend_cached(const Attention& attention, const Pages& pages, const int32_t* table,
                   bool is_causal) {
  const bool is_usual = attention.heads.size == 64;
  const auto attend = pages.is_half
                          ? (is_usual ? attend_pages<uint16_t, 64> : attend_pages<uint16_t, 0>)
                          : (is_usual ? attend_pages<float, 64> : attend_pages<float, 0>);
  attend(attention, pages, table, is_causal);
}

}  // namespace
}  // namespace seqserve

// A channel's Moments as they are sent. They always have a scale, whatever the type of x.
#pragma once
#include "batch_norm/share.h"
#include "norm/statistics.h"

struct SentMoments {
  Real scale;
  Real count;
  Real pivot;
  Real sum;
  Real squares;
};

template <class Table>
DEVICE void write_moments(const Table& table, Index channel, const Moments& m) {
  write_share(table, channel, SentMoments{m.scale(), m.count, m.pivot, m.sum, m.squares});
}

template <class Table>
DEVICE Moments read_moments(const Table& table, Index channel, Index number = 0) {
  const SentMoments sent = read_share<SentMoments>(table, channel, number);
  Moments moments{{}, sent.count, sent.pivot, sent.sum, sent.squares};
  moments.set_scale(sent.scale);
  return moments;
}

// Batch norm backward (formulas in backward.h), for any size and either order of channels.
//
// Each channel is split among as many blocks as fill the GPU, in three launches. Reads x and dy
// twice and writes dx once.
#include "batch_norm/backward.h"
#include "batch_norm/exchange.h"
#include "reductions/finish.h"
#include "reductions/fold.h"

using Partials = Scratch<Shrunk<Sums>>;
using Summaries = Scratch<ChannelSummary>;

struct Args : Backward {
  Partials partials;    // [part][column]
  Summaries summaries;  // [channel]
  Split reduce;
  Split finish;
  Split apply;
  Fold fold;
  LocalSums local_sums;  // across processes: this one's sums, which a first call writes
  AllSums all_sums;      // their total, which a second call reads along with them
  Count count;           // each channel's members in all the processes
};

KERNEL partial_sums(const Args a) {
  using ChannelWalk = Walk<ACROSS, LANES, VEC, REDUCE_UNROLL>;
  for_each_tile<ChannelWalk>(a.reduce, [&](const ChannelWalk& walk) {
    const auto channel = [&](int i) { return a.fold.segment(walk.segment + i); };
    walk.reduce_into(a.partials, a.sum_tile(walk, channel), Add{});
  });
}

// Processes add their sums up field by field, so each sends them both unscaled and shrunk.
struct SentSums {
  Sums whole;
  Sums shrunk;

  DEVICE static SentSums of(const Shrunk<Sums>& total) {
    return {total.sums.times(total.restored(1)),
            total.sums.times(power_of_two(total.drop() - SHRINK_STEP))};
  }

  DEVICE Shrunk<Sums> received() const {
    return whole.is_large() ? Shrunk<Sums>::by(SHRINK_STEP, shrunk) : Shrunk<Sums>::by(0, whole);
  }
};
static_assert(sizeof(SentSums) == SENT_SUMS_VALUES * sizeof(Real), "the tables have other rows");

KERNEL finish_sums(const Args a) {
  const auto finish = [&](Index c, const Shrunk<Sums>& total) {
    if constexpr (present<AllSums>) {
      Shrunk<Sums> own = read_sent<SentSums>(a.local_sums, c).received();
      const Shrunk<Sums> all = read_sent<SentSums>(a.all_sums, c).received();
      const Real inverse_count = 1 / math::larger(a.count.get(c), Real(1));
      a.summaries[c] = a.summarize(c, all, inverse_count);
      own.sums.h = all.sums.h;
      a.save(c, own, inverse_count);
    } else if constexpr (present<LocalSums>) {
      write_sent(a.local_sums, c, SentSums::of(total));
    } else {
      a.summaries[c] = a.summarize(c, total, a.inverse_count);
      a.save(c, total, a.inverse_count);
    }
  };
  finish_partials(a.finish, a.partials, Add{}, finish, a.fold);
}

KERNEL input_gradients(const Args a) {
  using ChannelWalk = Walk<ACROSS, LANES, VEC, UNROLL>;
  for_each_tile<ChannelWalk, BACKWARDS>(a.apply, [&](const ChannelWalk& walk) {
    if (!walk.has_work()) return;
    const auto summary = [&](int i) { return a.summaries[a.fold.segment(walk.segment + i)]; };
    a.write_tile(walk, summary);
  });
}

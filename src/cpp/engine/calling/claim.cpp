#include "engine/calling/claim.hpp"

#include <gradcheck/transfer.hpp>

#include <queue>
#include <tuple>

namespace gradcheck {
namespace {

double rms_of(const Survey& survey) {
  if (survey.nonzero == 0) return 0;
  const double rms = std::sqrt(survey.squares / survey.nonzero);
  return rms > 0 && is_finite(rms) ? rms : survey.largest;  // the squares may leave double's range
}

Index count_in(const Survey& survey) {
  return static_cast<Index>(survey.nonzero + survey.non_finite);
}

// A claim is read where its variable lies, even if it was computed elsewhere.
void bring_to(Device* device, Gradient& gradient) {
  for (Array* array : {&gradient.values, &gradient.starts}) {
    if (device && device->adopts_host_memory()) array->device = device;
    if (!array->data || array->device == device) continue;
    const OwnedArray copy = copy_to(device, *array);
    *array = copy.array;
    gradient.owner = std::make_shared<std::pair<Buffer, Buffer>>(copy.memory, gradient.owner);
  }
}

}  // namespace

Operand ClaimedGradient::operand(std::size_t leaf) const {
  if (!has_entries()) return {};
  return Operand::of(gradients_[leaf], workspace_->leaves()[leaf].selection.lattice());
}

Survey ClaimedGradient::take_survey(std::size_t i, const Operand& values, Interval entries) const {
  Backend& backend = workspace_->leaves()[i].backend();
  Survey survey;
  workspace_->in_slices(entries,
                        [&](Interval slice) { survey.add(backend.survey(values, slice)); });
  return survey;
}

Survey ClaimedGradient::take_survey(std::size_t i) const {
  const Selection& selection = workspace_->leaves()[i].selection;
  const Array& values = gradients_[i].values;
  if (!values.data) return {};
  // Of a sparse claim, this reads only what is stored.
  const bool has_no_others =
      gradients_[i].run_length > 0 && workspace_->leaves()[i].variable->is_unread_elsewhere;
  if (selection.is_whole() || has_no_others) return take_survey(i, {&values}, {0, values.size()});
  return take_survey(i, operand(i), {0, selection.size()});
}

void ClaimedGradient::add_leaf(const Survey& survey, DType dtype) {
  const std::size_t i = leaves_.size();
  leaves_.push_back(
      {survey, coarser(dtype, workspace_->leaves()[i].variable->work.dtype), rms_of(survey)});
  total_.add(survey);
  signal_squares_ += signal(i) * signal(i);
}

void ClaimedGradient::assign(std::vector<Gradient> gradients, DType inner, double boost) {
  gradients_ = std::move(gradients);
  boost_ = boost;
  leaves_.clear();
  total_ = {};
  signal_squares_ = 0;
  is_copy_ = false;
  for (std::size_t i = 0; i < gradients_.size(); ++i) {
    bring_to(workspace_->leaves()[i].variable->work.device, gradients_[i]);
    const Array& values = gradients_[i].values;
    add_leaf(take_survey(i), values.data ? coarser(inner, values.dtype) : inner);
  }
}

void ClaimedGradient::assign_sizes(std::span<const double> rms, DType inner) {
  constexpr double usual_peak = 4;  // of normally distributed entries
  assign({}, inner, 1);
  for (std::size_t i = 0; i < rms.size(); ++i) {
    Survey survey = Survey::of(rms[i]);
    survey.nonzero *= static_cast<double>(workspace_->leaves()[i].selection.size());
    survey.squares *= survey.nonzero;
    survey.magnitudes *= survey.nonzero;
    survey.largest *= usual_peak;
    add_leaf(survey, inner);
  }
}

double ClaimedGradient::value(Index ordinal) const {
  const std::size_t i = workspace_->leaf_at(ordinal);
  const Leaf& leaf = workspace_->leaves()[i];
  double value = 0;
  leaf.backend().read(operand(i), Interval{ordinal, ordinal + 1}.shifted(-leaf.ordinals.begin),
                      &value);
  return value;
}

double ClaimedGradient::mean_magnitude(std::size_t leaf) const {
  return survey(leaf).nonzero > 0 ? survey(leaf).magnitudes / survey(leaf).nonzero : 0;
}

std::vector<Index> ClaimedGradient::largest(const Region& region, Index count) const {
  return highest(region, count, [&](std::size_t i, Interval entries) {
    const Survey survey = take_survey(i, operand(i), entries);
    return survey.non_finite > 0 ? HUGE_VAL : survey.largest;
  });
}

Discrepancy ClaimedGradient::differ(const ClaimedGradient& truth, std::size_t i,
                                    Allowance allowance) const {
  const Leaf& leaf = workspace_->leaves()[i];
  Discrepancy sums;
  workspace_->in_slices({0, leaf.selection.size()}, [&](Interval slice) {
    sums.add(leaf.backend().differ(operand(i), truth.operand(i), allowance, slice));
  });
  return sums;
}

std::vector<Index> ClaimedGradient::furthest_from(
    const ClaimedGradient& truth, const Region& region, Index count,
    const std::function<Allowance(std::size_t)>& allowance) const {
  return highest(region, count, [&](std::size_t i, Interval entries) {
    Backend& backend = workspace_->leaves()[i].backend();
    return backend.differ(operand(i), truth.operand(i), allowance(i), entries).worst;
  });
}

// Always splits the stretch that holds the highest score left, so no entries leave a device.
std::vector<Index> ClaimedGradient::highest(const Region& region, Index count,
                                            const Score& score) const {
  constexpr Index ways = 16;
  // Its score, then its first ordinal negated so that earlier ones win ties.
  std::priority_queue<std::tuple<double, Index, Index>> stretches;
  const auto offer = [&](std::size_t i, Interval entries) {
    stretches.emplace(score(i, entries), -(workspace_->leaves()[i].ordinals.begin + entries.begin),
                      entries.size());
  };
  workspace_->for_each_piece(region, [&](std::size_t i, Interval entries) {
    workspace_->in_slices(entries, [&](Interval slice) { offer(i, slice); });
  });
  std::vector<Index> ordinals;
  while (std::ssize(ordinals) < count && !stretches.empty()) {
    const Index first = -std::get<1>(stretches.top()), size = std::get<2>(stretches.top());
    stretches.pop();
    if (size == 1) {
      ordinals.push_back(first);
      continue;
    }
    const std::size_t i = workspace_->leaf_at(first);
    const Index own = first - workspace_->leaves()[i].ordinals.begin;
    const Index step = (size + ways - 1) / ways;
    for (Index at = 0; at < size; at += step) offer(i, {own + at, own + std::min(size, at + step)});
  }
  return ordinals;
}

Index ClaimedGradient::count_nonzero(std::size_t i) const {
  const Array& values = gradients_[i].values;
  const Leaf& leaf = workspace_->leaves()[i];
  const bool known =
      !values.data || leaf.selection.is_whole() || leaf.variable->is_unread_elsewhere;
  return count_in(known ? survey(i) : take_survey(i, {&values}, {0, values.size()}));
}

Index ClaimedGradient::count_nonzero(std::size_t i, Interval entries) const {
  const bool known = entries.size() == workspace_->leaves()[i].selection.size();
  return count_in(known ? survey(i) : take_survey(i, operand(i), entries));
}

bool ClaimedGradient::has_changed() const {
  for (std::size_t i = 0; i < gradients_.size(); ++i) {
    const Survey now = take_survey(i);
    if (now.sum != survey(i).sum || now.squares != survey(i).squares) return true;
  }
  return false;
}

void ClaimedGradient::keep_copies(bool of_all) {
  if (std::exchange(is_copy_, is_copy_ || of_all)) return;
  for (Gradient& gradient : gradients_) {
    const Array values = gradient.values;
    if (!values.data || !(of_all || workspace_->overlaps(values))) continue;
    const Buffer copy = allocate(values.device, values.size() * item_size(values.dtype));
    gradient.values = Array::packed(copy.get(), values.dtype, values.shape, values.device);
    backend_for(values).copy({&gradient.values}, {&values}, {0, values.size()});
    gradient.owner = std::make_shared<std::pair<Buffer, Buffer>>(copy, gradient.owner);
  }
}

}  // namespace gradcheck

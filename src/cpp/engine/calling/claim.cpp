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
    if (!array->data || array->device == device) continue;
    const OwnedArray copy = copy_to(device, *array);
    *array = copy.array;
    gradient.owner = std::make_shared<std::pair<Buffer, Buffer>>(copy.memory, gradient.owner);
  }
}

}  // namespace

Operand ClaimedGradient::operand(std::size_t leaf) const {
  if (!has_entries()) return {};
  return Operand::of(gradients_[leaf], workspace_.leaves()[leaf].selection.lattice());
}

Survey ClaimedGradient::take_survey(std::size_t i, const Operand& values, Interval entries) const {
  Backend& backend = workspace_.leaves()[i].backend();
  Survey survey;
  workspace_.in_slices(entries, [&](Interval slice) { survey.add(backend.survey(values, slice)); });
  return survey;
}

Survey ClaimedGradient::take_survey(std::size_t i) const {
  const Selection& selection = workspace_.leaves()[i].selection;
  const Array& values = gradients_[i].values;
  if (!values.data) return {};
  // Of a sparse claim, this reads only what is stored.
  if (selection.is_whole()) return take_survey(i, {&values}, {0, values.size()});
  return take_survey(i, operand(i), {0, selection.size()});
}

void ClaimedGradient::add_leaf(const Survey& survey, DType dtype) {
  Precision precision =
      precision_of(coarser(dtype, workspace_.leaves()[leaves_.size()].variable->x.dtype));
  if (rtol_) {
    precision.relative = *rtol_;
    precision.absolute = precision.gate = *rtol_ / 2;
  }
  leaves_.push_back({survey, precision, rms_of(survey)});
  total_.add(survey);
  overall_rms_ = rms_of(total_);
}

void ClaimedGradient::assign(std::vector<Gradient> gradients, DType inner, double boost) {
  gradients_ = std::move(gradients);
  boost_ = boost;
  leaves_.clear();
  total_ = {};
  for (std::size_t i = 0; i < gradients_.size(); ++i) {
    bring_to(workspace_.leaves()[i].variable->work.device, gradients_[i]);
    const Array& values = gradients_[i].values;
    add_leaf(take_survey(i), values.data ? coarser(inner, values.dtype) : inner);
  }
}

void ClaimedGradient::assign_sizes(std::span<const double> rms, DType inner) {
  constexpr double usual_peak = 4;  // of normally distributed entries
  assign({}, inner, 1);
  for (std::size_t i = 0; i < rms.size(); ++i) {
    Survey survey = Survey::of(rms[i]);
    survey.nonzero *= static_cast<double>(workspace_.leaves()[i].selection.size());
    survey.squares *= survey.nonzero;
    survey.largest *= usual_peak;
    add_leaf(survey, inner);
  }
}

double ClaimedGradient::value(Index ordinal) const {
  const std::size_t i = workspace_.leaf_at(ordinal);
  const Leaf& leaf = workspace_.leaves()[i];
  double value = 0;
  leaf.backend().read(operand(i), Interval{ordinal, ordinal + 1}.shifted(-leaf.ordinals.begin),
                      &value);
  return value;
}

Precision ClaimedGradient::precision(const Region& region) const {
  const Precision* coarsest = nullptr;
  workspace_.for_each_piece(region, [&](std::size_t i, Interval) {
    if (!coarsest || precision(i).epsilon > coarsest->epsilon) coarsest = &precision(i);
  });
  return *coarsest;
}

bool ClaimedGradient::has_scale(std::size_t leaf) const {
  const Precision& type = precision(leaf);
  return rms(leaf) > (type.is_half() ? 0 : type.dust * type.epsilon * overall_rms_);
}

double ClaimedGradient::scale(std::size_t leaf) const {
  return has_scale(leaf) ? rms(leaf) : overall_rms_ > 0 ? overall_rms_ : 1;
}

double ClaimedGradient::slack(std::size_t leaf) const {
  // A claim keeps a few rounding errors of larger things: of the other leaves' terms, of the
  // outputs that were not raised, and of the smallest number that its type has.
  constexpr double roundings = 16, most_leakage = 1e-5;
  const Precision& type = precision(leaf);
  const double rounding = roundings * type.epsilon;
  return type.absolute * rms(leaf) +
         (boost_ - 1) * type.dust * type.epsilon * std::max(rms(leaf), overall_rms_) +
         std::min(rounding, most_leakage) * overall_rms_ + rounding / 4 * type.tiny;
}

// Always splits the stretch that holds the largest entry left, so no entries leave a device.
std::vector<Index> ClaimedGradient::largest(const Region& region, Index count) const {
  constexpr Index ways = 16;
  // Its largest magnitude, then its first ordinal negated so that earlier ones win ties.
  std::priority_queue<std::tuple<double, Index, Index>> stretches;
  const auto offer = [&](std::size_t i, Interval entries) {
    const Survey survey = take_survey(i, operand(i), entries);
    stretches.emplace(survey.non_finite > 0 ? HUGE_VAL : survey.largest,
                      -(workspace_.leaves()[i].ordinals.begin + entries.begin), entries.size());
  };
  workspace_.for_each_piece(region, [&](std::size_t i, Interval entries) {
    workspace_.in_slices(entries, [&](Interval slice) { offer(i, slice); });
  });
  std::vector<Index> ordinals;
  while (std::ssize(ordinals) < count && !stretches.empty()) {
    const Index first = -std::get<1>(stretches.top()), size = std::get<2>(stretches.top());
    stretches.pop();
    if (size == 1) {
      ordinals.push_back(first);
      continue;
    }
    const std::size_t i = workspace_.leaf_at(first);
    const Index own = first - workspace_.leaves()[i].ordinals.begin;
    const Index step = (size + ways - 1) / ways;
    for (Index at = 0; at < size; at += step) offer(i, {own + at, own + std::min(size, at + step)});
  }
  return ordinals;
}

Index ClaimedGradient::count_nonzero(std::size_t i) const {
  const Array& values = gradients_[i].values;
  const bool known = !values.data || workspace_.leaves()[i].selection.is_whole();
  return count_in(known ? survey(i) : take_survey(i, {&values}, {0, values.size()}));
}

Index ClaimedGradient::count_nonzero(std::size_t i, Interval entries) const {
  const bool known = entries.size() == workspace_.leaves()[i].selection.size();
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
  for (Gradient& gradient : gradients_) {
    const Array values = gradient.values;
    if (!values.data || !(of_all || workspace_.overlaps(values))) continue;
    const Buffer copy = allocate(values.device, values.size() * item_size(values.dtype));
    gradient.values = Array::packed(copy.get(), values.dtype, values.shape, values.device);
    backend_for(values).copy({&gradient.values}, {&values}, {0, values.size()});
    gradient.owner = std::make_shared<std::pair<Buffer, Buffer>>(copy, gradient.owner);
  }
}

}  // namespace gradcheck

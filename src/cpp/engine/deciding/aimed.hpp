// Faults that are small in each entry but alike in all add up along the right direction: along the
// claim (after PaddlePaddle), along x itself, and over the entries whose claim is zero.
#pragma once

#include "engine/deciding/cell.hpp"

namespace gradcheck {

Direction along_x(Prober& prober, const Region& region);
std::vector<Direction> aimed_directions(Prober& prober, const Cell& cell);

// Finds a step for the direction, starting from that of the cell's random probes.
std::optional<Lead> probe_aimed(Prober& prober, Direction direction, const Cell& cell,
                                Ledger& ledger);

}  // namespace gradcheck

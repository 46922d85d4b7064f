// Checking all of a large table for the cost of the rows that f reads.
//
// An entry that f does not read has a derivative of zero, so its claim must be zero. The first call
// of f shows which pages it reads. The rows on them, and any others whose claim is not zero, are
// then checked as if they had been given in Variable::rows.
#pragma once

#include "engine/calling/prober.hpp"

namespace gradcheck {

// `examine` gets the problem with those rows, or as it is where that does not pay or cannot be
// done. It may be called again, if the claim turns out to have more rows.
Report on_rows_read(const Problem& problem, Model& model, const Options& options, Budget& budget,
                    const std::function<Report(const Problem&, Model&)>& examine);

}  // namespace gradcheck

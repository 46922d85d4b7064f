// The whole library. check.hpp is the place to start reading.
#pragma once

#include <gradcheck/check.hpp>
#include <gradcheck/checkgrad.hpp>
#include <gradcheck/cuda.hpp>
#include <gradcheck/ops.hpp>
#include <gradcheck/runtime.hpp>
#include <gradcheck/testing.hpp>
#include <gradcheck/via_cpu.hpp>

#include <ostream>

#include <gradcheck/gradcheck.hpp>

#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>

double square(double x) { return x * x; }

TEST(Gradient, PassesInOneLine) {
  EXPECT_TRUE(gradcheck::check(square, 3.0, 6.0));
  EXPECT_EQ(gradcheck::check(square, 3.0, 6.0), gradcheck::Status::pass);
}

TEST(Gradient, FailsWithItsReport) {
  EXPECT_NONFATAL_FAILURE(EXPECT_EQ(gradcheck::check(square, 3.0, 7.0), gradcheck::Status::pass),
                          "claimed 7, measured 6");
}

// Checks the backward pass of y = tanh(W x + b), written with Eigen, and then a broken one.
#include <gradcheck/gradcheck.hpp>

#include <Eigen/Core>
#include <iostream>

using Eigen::MatrixXd;
using Eigen::VectorXd;

int main() {
  const MatrixXd x = MatrixXd::Random(8, 16);  // one example in each column
  MatrixXd W = MatrixXd::Random(8, 8);
  const VectorXd b = VectorXd::Random(8);

  const auto forward = [&](const MatrixXd& weights, const VectorXd& bias) -> MatrixXd {
    return ((weights * x).colwise() + bias).array().tanh();
  };
  const auto backward = [&](const MatrixXd& weights, const VectorXd& bias, const MatrixXd& dy) {
    const MatrixXd dz = dy.array() * (1 - forward(weights, bias).array().square());
    return std::tuple<MatrixXd, VectorXd>(dz * x.transpose(), dz.rowwise().sum());
  };
  const auto broken = [&](const MatrixXd& weights, const VectorXd& bias, const MatrixXd& dy) {
    auto gradients = backward(weights, bias, dy);
    std::get<0>(gradients).transposeInPlace();
    return gradients;
  };

  const std::tuple parameters(gradcheck::parameter(W, "W"), gradcheck::parameter(b, "b"));
  const gradcheck::Report right = gradcheck::check(forward, parameters, gradcheck::vjp(backward));
  const gradcheck::Report wrong = gradcheck::check(forward, parameters, gradcheck::vjp(broken));

  // A block is a strided view. Here it is perturbed where it lies, and its gradient is an
  // expression.
  const gradcheck::Report block = gradcheck::check_in_place(
      [&] { return W.squaredNorm(); }, W.block(2, 1, 3, 4), 2 * W.block(2, 1, 3, 4));

  std::cout << right << "\n\n" << wrong << "\n\n" << block << '\n';
  return right && wrong == gradcheck::Status::fail && block ? 0 : 1;
}

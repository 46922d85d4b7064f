// Memory that the host cannot address, such as a GPU's.
#pragma once

#include <cstddef>
#include <memory>

namespace gradcheck {

class Backend;
namespace toolkit {
class Backend;
}

using Buffer = std::shared_ptr<void>;

class Device {
 public:
  virtual ~Device() = default;

  virtual Buffer allocate(std::size_t bytes) = 0;

  // Both copies have finished when they return.
  virtual void download(void* host, const void* device, std::size_t bytes) = 0;
  virtual void upload(void* device, const void* host, std::size_t bytes) = 0;

  // Whether an array in host memory can be given this device as it lies.
  virtual bool adopts_host_memory() const { return false; }

  // The library's own devices have kernels for checks and for gradcheck::ops. Arrays on any other
  // are reached through exec_via_cpu.
  virtual Backend* engine_backend() { return nullptr; }
  virtual const toolkit::Backend* toolkit_backend() { return nullptr; }
};

// Uninitialised memory on `device`, or on the host if that is null.
Buffer allocate(Device* device, std::size_t bytes);

}  // namespace gradcheck

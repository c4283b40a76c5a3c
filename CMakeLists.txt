# For FetchContent and add_subdirectory: defines devbound::devbound, which Cargo builds, and devbound::tensorrt and
# devbound::onnxruntime. To install, use `make install`.
cmake_minimum_required(VERSION 3.18)
project(devbound LANGUAGES NONE)

find_program(DEVBOUND_CARGO cargo HINTS "$ENV{HOME}/.cargo/bin" REQUIRED)
set(DEVBOUND_PROFILE release CACHE STRING "Cargo's profile: release or dev")
set(DEVBOUND_TARGET_DIR "${CMAKE_CURRENT_BINARY_DIR}/cargo" CACHE PATH "Where Cargo builds")

string(REGEX REPLACE "^dev$" debug profile_folder "${DEVBOUND_PROFILE}")
set(built "${DEVBOUND_TARGET_DIR}/${profile_folder}")
set(library "${CMAKE_CURRENT_BINARY_DIR}/libdevbound.so.0")
set(cargo_build "${DEVBOUND_CARGO}" build --locked --manifest-path "${CMAKE_CURRENT_SOURCE_DIR}/Cargo.toml"
  --profile "${DEVBOUND_PROFILE}" --target-dir "${DEVBOUND_TARGET_DIR}")

# Cargo knows what is stale, so it runs in every build.
add_custom_target(devbound_library
  COMMAND ${cargo_build} --package devbound
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built}/libdevbound.so" "${library}"
  BYPRODUCTS "${library}" USES_TERMINAL VERBATIM)

add_library(devbound::devbound SHARED IMPORTED GLOBAL)
add_dependencies(devbound::devbound devbound_library)
set_target_properties(devbound::devbound PROPERTIES
  IMPORTED_LOCATION "${library}"
  IMPORTED_SONAME libdevbound.so.0
  INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_SOURCE_DIR}/include")

foreach(runtime tensorrt onnxruntime)
  add_library(devbound::${runtime} INTERFACE IMPORTED GLOBAL)
  set_target_properties(devbound::${runtime} PROPERTIES
    INTERFACE_COMPILE_FEATURES cxx_std_17
    INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_SOURCE_DIR}/adapters/${runtime}/include"
    INTERFACE_LINK_LIBRARIES devbound::devbound)
endforeach()

# Built only if something depends on it.
add_custom_target(devbound_simulator COMMAND ${cargo_build} --package devbound-sim USES_TERMINAL VERBATIM)
set(devbound_SIMULATOR "${built}/libdevbound_sim.so" CACHE INTERNAL "A path to set DEVBOUND_DRIVER to")

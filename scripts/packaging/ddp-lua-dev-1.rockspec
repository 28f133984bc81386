-- In the root of the sources: luarocks --lua-version 5.1 make scripts/packaging/ddp-lua-dev-1.rockspec
rockspec_format = "3.0"
package = "ddp-lua"
version = "dev-1"
source = { url = "git+file://." }
description = {
  summary = "Lua engine for data-parallel training of neural networks",
  detailed = "It runs in LuaJIT only, and needs CMake, Open MPI and the libraries that scripts/setup names.",
}
supported_platforms = { "linux" }
dependencies = { "lua == 5.1" }

build = {
  type = "command",
  -- LuaRocks moves what is in bin and lib to its tree. The rest stays in the rock's folder, where those two look.
  build_command = [[
    cmake -S . -B build-rock "-DCMAKE_INSTALL_PREFIX=$(PREFIX)" -DDDP_RELOCATABLE=OFF \
      -DCMAKE_INSTALL_LIBDIR=engine -DDDP_INSTALL_MODULEDIR=lib $DDP_CMAKE_OPTIONS &&
    cmake --build build-rock --parallel `nproc`]],
  install_command = "cmake --install build-rock",
  copy_directories = {},
}

# shellcheck shell=bash
# Source this in bash to use the bundle's LuaJIT, Open MPI, libraries and busted, wherever the bundle lies.
runtime=$(cd "$(dirname "${BASH_SOURCE[0]}")/runtime" && pwd)

export PATH=$runtime/bin:$PATH
export LD_LIBRARY_PATH=$runtime/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
# Only these, or CMake would mix in the headers of an MPI that the host has.
export PKG_CONFIG_PATH=$runtime/lib/pkgconfig PKG_CONFIG_LIBDIR=$runtime/lib/pkgconfig
export LUA_PATH="./?.lua;$runtime/lua/?.lua;$runtime/lua/?/init.lua" LUA_CPATH="$runtime/lua/?.so"
export CMAKE_PREFIX_PATH=$runtime${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
export DDP_NO_INSTALL=1

# Open MPI and PMIx have the folders that they were built for compiled in.
export OPAL_PREFIX=$runtime OPAL_BINDIR=$runtime/bin OPAL_LIBDIR=$runtime/lib OPAL_PKGLIBDIR=$runtime/lib/openmpi
export OPAL_PKGDATADIR=$runtime/share/openmpi OPAL_SYSCONFDIR=$runtime/etc
export PMIX_PREFIX=$runtime PMIX_PKGLIBDIR=$runtime/lib/pmix PMIX_PKGDATADIR=$runtime/share/pmix

[ ! -d /usr/local/cuda/bin ] || PATH=$PATH:/usr/local/cuda/bin

# A host with PyTorch often has cuDNN and NCCL only among Python's packages.
for folder in $("${PYTHON:-python3}" -c 'import nvidia; print(*nvidia.__path__)' 2>/dev/null); do
  for package in "$folder"/{cudnn,nccl,cublas,cuda_nvrtc,cu1[0-9]}; do
    [ ! -d "$package" ] || CMAKE_PREFIX_PATH+=:$package
  done
done
unset folder package

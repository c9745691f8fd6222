# Prints nvcc's flags for a list of GPUs, for the Makefile and setup.py: sh archs.sh nvcc "80 90"
# An empty list stands for the oldest of each generation from sm_75 on, whose code the rest of that
# generation runs too. PTX for the newest is always added.
set -eu
nvcc=$1 wanted=$2

case $wanted in *[!0-9\ ,\;]*)
    echo "TOKENDRAW_CUDA_ARCHS is '$wanted'; give \"none\", or as in \"80 90\"" >&2
    exit 1
esac

archs=$(echo "$wanted" | grep -o '[0-9][0-9]*' | sort -nu)
if [ -z "$archs" ]; then
    known=$("$nvcc" --list-gpu-arch)
    archs=$(echo "$known" | tr -cd '0-9\n' | sort -n | awk '$1 >= 75 && !seen[int($1 / 10)]++')
fi

for arch in $archs; do
    echo "-gencode=arch=compute_$arch,code=sm_$arch"
done
echo "-gencode=arch=compute_$arch,code=compute_$arch"

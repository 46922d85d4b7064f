"""python -m gradcheck_ext"""

import argparse

from ._cmake import cmake_dir

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m gradcheck_ext")
    parser.add_argument("--cmake-dir", action="store_true", required=True)
    parser.parse_args()
    print(cmake_dir())

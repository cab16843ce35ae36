name: hopper
build:
  cmake: .
  kconfig: Kconfig

# West looks for a module at the top of a project. Ours is in zephyr-app/.
name: hopper
build:
  cmake: zephyr-app
  kconfig: zephyr-app/Kconfig

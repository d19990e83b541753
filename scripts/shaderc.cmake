# Included at the end of shaderc's top-level project() call, to shorten its build.
#
# graphrun leaves optimisation to the driver, so SPIRV-Tools is linked but hardly run: it is built
# without optimisation, from precompiled headers. glslang, which does the work, keeps -O1.
function(graphrun_shorten_build)
  set(tools "${CMAKE_SOURCE_DIR}/spirv-tools/source")
  foreach(target SPIRV-Tools-opt SPIRV-Tools-static)
    target_compile_options(${target} PRIVATE -O0)
  endforeach()
  target_precompile_headers(SPIRV-Tools-opt PRIVATE "${tools}/opt/pass.h")
  target_precompile_headers(SPIRV-Tools-static PRIVATE "${tools}/val/validation_state.h")
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL graphrun_shorten_build)

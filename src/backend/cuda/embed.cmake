# Writes FILES to OUTPUT as C++ initializers: {"name", "text"}, ...
file(WRITE ${OUTPUT} "")
foreach(path ${FILES})
  get_filename_component(name ${path} NAME)
  file(READ ${path} text)
  file(APPEND ${OUTPUT} "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()

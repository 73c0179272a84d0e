#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <array>

#include "base/format.h"
#include "npy.h"

namespace camshaft::cli {
namespace {

/// minizip counts the bytes of one call in an int.
constexpr size_t kChunk = size_t{1} << 20;
constexpr std::string_view kSuffix = ".npy";

/// What minizip sees as a file. Reading uses `input`, and writing `output`.
struct MemoryFile {
  std::string_view input;
  std::string output;
  size_t position = 0;

  static MemoryFile& of(void* stream) { return *static_cast<MemoryFile*>(stream); }

  static uLong read(void*, void* stream, void* target, uLong size) {
    MemoryFile& file = of(stream);
    const size_t count = file.input.copy(static_cast<char*>(target), size, file.position);
    file.position += count;
    return count;
  }

  static uLong write(void*, void* stream, const void* source, uLong size) {
    MemoryFile& file = of(stream);
    file.output.replace(file.position, size, static_cast<const char*>(source), size);
    file.position += size;
    return size;
  }

  static long seek(void*, void* stream, ZPOS64_T offset, int origin) {
    MemoryFile& file = of(stream);
    const size_t size = file.input.size() + file.output.size();
    if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += file.position;
    if (origin == ZLIB_FILEFUNC_SEEK_END) offset += size;
    if (offset > size) return -1;
    file.position = offset;
    return 0;
  }

  zlib_filefunc64_def functions() {
    return {.zopen64_file = [](void* self, const void*, int) { return self; },
            .zread_file = read,
            .zwrite_file = write,
            .ztell64_file = [](void*, void* stream) -> ZPOS64_T { return of(stream).position; },
            .zseek64_file = seek,
            .zclose_file = [](void*, void*) { return 0; },
            .zerror_file = [](void*, void*) { return 0; },
            .opaque = this};
  }
};

void require_intact(int status) {
  if (status == UNZ_CRCERROR) fail(Code::kDataLoss, "the archive is damaged: a checksum does not match");
  if (status < 0) fail(Code::kDataLoss, "the archive is damaged or cut short");
}

std::string member_name(unzFile archive) {
  unz_file_info64 info = {};
  std::string name(UINT16_MAX, '\0');
  require_intact(unzGetCurrentFileInfo64(archive, &info, name.data(), name.size(), nullptr, 0, nullptr, 0));
  name.resize(info.size_filename);
  if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
  return name;
}

/// Memory grows with what really comes out, whatever size the archive claims.
std::string member_contents(unzFile archive) {
  require_intact(unzOpenCurrentFile(archive));
  std::string contents;
  std::array<char, 1 << 16> buffer;
  while (const int count = unzReadCurrentFile(archive, buffer.data(), buffer.size())) {
    require_intact(count);
    contents.append(buffer.data(), count);
  }
  require_intact(unzCloseCurrentFile(archive));
  return contents;
}

void add_member(zipFile archive, const std::string& name, std::string_view contents) {
  constexpr uLong kUtf8Names = 1 << 11;
  const zip_fileinfo info = {.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
  const std::string file_name = name + std::string(kSuffix);
  if (file_name.size() > UINT16_MAX) reject("a name of {} bytes is too long for an .npz file", name.size());
  int status = zipOpenNewFileInZip4_64(archive, file_name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr,
                                       /*method=*/0, /*level=*/0, /*raw=*/0, 0, 0, 0, nullptr, 0, 0, kUtf8Names,
                                       /*zip64=*/contents.size() >= UINT32_MAX);
  for (size_t start = 0; start < contents.size(); start += kChunk) {
    status |= zipWriteInFileInZip(archive, &contents[start], std::min(kChunk, contents.size() - start));
  }
  if ((status | zipCloseFileInZip(archive)) != ZIP_OK) fail(Code::kInternal, "could not store array '{}'", name);
}

}  // namespace

Arrays read_npz(Bytes file, const ExpectedType& expected) {
  if (as_text(file).starts_with("\x93NUMPY")) reject("expected an .npz archive, got a single .npy array");
  MemoryFile memory = {.input = as_text(file)};
  zlib_filefunc64_def functions = memory.functions();
  // An archive with no members is only its closing record, which minizip does not open.
  if (memory.input.starts_with("PK\5\6")) return {};
  const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen2_64("", &functions), unzClose);
  if (!archive) reject("expected an .npz archive, got something else or one that is cut short");

  Arrays arrays;
  for (int status = unzGoToFirstFile(archive.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(archive.get())) {
    require_intact(status);
    const std::string name = member_name(archive.get());
    try {
      arrays[name] = read_npy(as_bytes(member_contents(archive.get())), expected(name));
    } catch (const Error& error) {
      fail(error.code(), "array '{}': {}", name, error.what());
    }
  }
  return arrays;
}

std::string write_npz(const Arrays& arrays) {
  MemoryFile memory;
  zlib_filefunc64_def functions = memory.functions();
  {
    const std::unique_ptr<void, void (*)(zipFile)> archive(zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions),
                                                           [](zipFile finished) { zipClose(finished, nullptr); });
    for (const auto& [name, tensor] : arrays) add_member(archive.get(), name, write_npy(tensor));
  }
  return std::move(memory.output);
}

}  // namespace camshaft::cli

#include "base/build_id.h"

#include <elf.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <span>

#include "base/error.h"
#include "base/integers.h"

namespace scoria {
namespace {

using ProgramHeader = ElfW(Phdr);
using NoteHeader = ElfW(Nhdr);

std::string id_among_notes(std::span<const unsigned char> notes, size_t alignment) {
  for (size_t at = 0; at + sizeof(NoteHeader) <= notes.size();) {
    NoteHeader note;
    std::memcpy(&note, &notes[at], sizeof(note));
    const size_t content = round_up(at + sizeof(note) + note.n_namesz, alignment);
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof(ELF_NOTE_GNU) &&
        std::memcmp(&notes[at + sizeof(note)], ELF_NOTE_GNU, sizeof(ELF_NOTE_GNU)) == 0) {
      std::string hex;
      for (const unsigned char byte : notes.subspan(content, note.n_descsz))
        hex += formatted("{:02x}", int{byte});
      return hex;
    }
    at = round_up(content + note.n_descsz, alignment);
  }
  return {};
}

int take_id_if_ours(dl_phdr_info* object, size_t /*size*/, void* result) {
  const std::span headers(object->dlpi_phdr, object->dlpi_phnum);
  const auto here = reinterpret_cast<uintptr_t>(&take_id_if_ours) - object->dlpi_addr;
  if (std::ranges::none_of(headers, [&](const ProgramHeader& header) {
        return header.p_type == PT_LOAD && here - header.p_vaddr < header.p_memsz;
      })) {
    return 0;
  }
  std::string& id = *static_cast<std::string*>(result);
  for (const ProgramHeader& header : headers) {
    if (header.p_type != PT_NOTE || !id.empty()) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers
    const auto* notes = reinterpret_cast<const unsigned char*>(object->dlpi_addr + header.p_vaddr);
    id = id_among_notes({notes, header.p_memsz}, std::max<size_t>(header.p_align, 4));
  }
  return 1;
}

}  // namespace

std::string build_id() {
  static const std::string id = [] {
    std::string found;
    ::dl_iterate_phdr(take_id_if_ours, &found);
    if (!found.empty()) return found;
    // Code that was linked without an id must pass for no other.
    std::random_device random;
    return formatted("unknown-{:08x}{:08x}", random(), random());
  }();
  return id;
}

}  // namespace scoria

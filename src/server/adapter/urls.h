// The URLs by which requests give images. These throw `invalid_argument`, and no message quotes the URL.
#pragma once

#include <string>
#include <string_view>

namespace scoria::server {

// Takes the standard and the URL-safe alphabet, white space, and missing padding.
std::string decode_base64(std::string_view text);

std::string decode_percents(std::string_view text);

// The content of data:[TYPE][;base64],DATA. The type is ignored, since clients often get it wrong.
std::string read_data_url(std::string_view url);

// In lower case; empty if there is none.
std::string scheme_of(std::string_view url);

// HOST or HOST:PORT of an http or https URL, in lower case. It refuses what parsers might read differently.
std::string authority_of(std::string_view url);

}  // namespace scoria::server

#include "server/adapter/urls.h"

#include <gtest/gtest.h>

#include "support/errors.h"
#include "support/fuzz.h"

namespace scoria::testing {
namespace {

using namespace server;

TEST(DataUrl, TakesWhatClientsWrite) {
  for (const char* url :
       {"data:image/png;base64,+/8A/w==", "DATA:;BASE64,-_8A_w", "data:,%FB%ff%00\xFF",
        "data:image/jpeg;charset=utf-8;base64,+/8A\r\n/w=\n", "data:;base64,%2B%2F8A/w%3D%3D"}) {
    EXPECT_EQ(scheme_of(url), "data");
    EXPECT_EQ(read_data_url(url), std::string("\xFB\xFF\0\xFF", 4)) << url;
  }
}

TEST(DataUrl, NamesWhatIsWrong) {
  const std::pair<const char*, const char*> cases[] = {
      {"data:image/png;base64", "no comma"},     {"data:;base64,b'AAAA'", "at character 2"},
      {"data:;base64,AA==AA", "at character 3"}, {"data:;base64,AAAAA", "cut short"},
      {"data:,%4", "two hexadecimal digits"},    {"data:,%-1", "two hexadecimal digits"}};
  for (const auto& [url, cause] : cases)
    EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, cause, [&] { read_data_url(url); })) << url;
}

TEST(Url, HasOneReadingOfItsHost) {
  EXPECT_EQ(authority_of("HTTPS://A.example:8443/b@c"), "a.example:8443");
  EXPECT_EQ(authority_of("http://a.example?@b.example"), "a.example");
  for (const char* url : {"http://a.example@b.example/", "http://a.example\\b.example/", "http:///a.example",
                          "http:a.example", "http://a.example/ b", "http://a%2Eexample/", "ftp://a.example/"})
    EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "its URL", [&] { authority_of(url); })) << url;
}

TEST(Url, SurvivesFuzzing) {
  const std::string samples[] = {"data:image/png;base64,iVBORw0KGgo+/w==", "data:,%89PNG%0D%0A",
                                 "https://a.example:443/b?c=%20#d"};
  std::mt19937 random(3);
  for (int round = 0; round < fuzz_rounds(20000); ++round) {
    const std::string url = mutate(samples, random);
    try {
      if (scheme_of(url) == "data") {
        ASSERT_LT(read_data_url(url).size(), url.size());
      } else {
        ASSERT_EQ(authority_of(url).find_first_of("/\\@?# "), std::string::npos);
      }
    } catch (const Error& error) {
      ASSERT_EQ(error.kind(), ErrorKind::invalid_argument);
    }
  }
}

}  // namespace
}  // namespace scoria::testing

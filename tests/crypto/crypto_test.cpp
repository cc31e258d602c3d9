// The known answers are those of FIPS 180, RFC 4231, the GCM specification and RFC 8032.
#include <gtest/gtest.h>

#include "crypto/cipher.h"
#include "crypto/digest.h"
#include "crypto/signature.h"
#include "support/errors.h"

namespace scoria::crypto {
namespace {

using testing::fails_with;

std::vector<std::byte> hex(std::string_view text) {
  return from_hex(text).value_or(std::vector<std::byte>());
}

TEST(Bytes, HexAndComparison) {
  EXPECT_EQ(to_hex(hex("00Ff7a")), "00ff7a");
  for (const char* text : {"0", "0g", "+1", "-1", " 1", "0x"}) EXPECT_FALSE(from_hex(text)) << text;
  EXPECT_TRUE(equal_in_constant_time(hex("0102"), hex("0102")));
  EXPECT_FALSE(equal_in_constant_time(hex("0102"), hex("8102")));
  EXPECT_FALSE(equal_in_constant_time(hex("0102"), hex("01")));
}

TEST(Digests, GiveKnownAnswers) {
  EXPECT_EQ(to_hex(Hasher().add("a").add("bc").finish()),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(to_hex(hmac_sha256(bytes_of("Jefe"), bytes_of("what do ya want for nothing?"))),
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
  EXPECT_EQ(hmac_sha256({}, {}), hmac_sha256(hex("00"), {}));  // keys are padded with zeros
}

TEST(Cipher, GivesKnownAnswersAndChecksAssociatedData) {
  std::vector<std::byte> data(16);
  EXPECT_EQ(to_hex(encrypt({}, {}, {}, data)), "d0d1c8a799996bf0265b98b5d48ab919");
  EXPECT_EQ(to_hex(data), "cea7403d4d606b6e074ec5d3baf39d18");

  data = hex("010203");
  const Tag tag = encrypt({}, {}, bytes_of("header"), data);
  std::vector<std::byte> copy = data;
  EXPECT_TRUE(decrypt({}, {}, bytes_of("header"), data, tag));
  EXPECT_EQ(to_hex(data), "010203");
  EXPECT_FALSE(decrypt({}, {}, bytes_of("heaper"), copy, tag));
  EXPECT_EQ(to_hex(copy), "000000");
}

TEST(Signatures, VerifyAKnownAnswer) {
  PublicKey key;
  std::ranges::copy(hex("3d4017c3e843895a92b70aa74d1b7ebc9c982ccf2ec4968cc0cd55f12af4660c"),
                    key.bytes.begin());
  const std::vector<std::byte> signature =
      hex("92a009a9f0d4cab8720e820b5f642540a2b27b5416503f8fb3762223ebdb69da"
          "085ac1e43e15996e458f3613d0f11d8c387b2eaeb4302aeeb00d291612bb0c00");
  EXPECT_TRUE(key.verify(hex("72"), signature));
  EXPECT_FALSE(key.verify(hex("73"), signature));
  EXPECT_FALSE(key.verify(hex("72"), std::span(signature).first(63)));
}

TEST(Signatures, KeysSurvivePem) {
  const SigningKey key = SigningKey::generate();
  const std::string public_pem = key.public_key().to_pem();
  const Signature signature = SigningKey::from_pem(key.to_pem(), "key").sign(bytes_of("text"));
  EXPECT_TRUE(PublicKey::from_pem(public_pem, "key").verify(bytes_of("text"), signature));
  EXPECT_FALSE(SigningKey::generate().public_key().verify(bytes_of("text"), signature));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "a.pem holds no private",
                         [&] { SigningKey::from_pem(public_pem, "a.pem"); }));
  EXPECT_TRUE(
      fails_with(ErrorKind::invalid_argument, "no public", [&] { PublicKey::from_pem("", "a.pem"); }));
}

}  // namespace
}  // namespace scoria::crypto

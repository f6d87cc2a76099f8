"""Follows every link, for test_scrapy.py."""

import scrapy


class SiteSpider(scrapy.Spider):
    name = "site"

    async def start(self):
        # Unlike those of `start_urls`, this request passes through the duplicate filter.
        yield scrapy.Request(self.first_url)

    def parse(self, response):
        yield from response.follow_all(css="a")

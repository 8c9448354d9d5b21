package shop;

import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

import org.springframework.cache.Cache;
import org.springframework.http.HttpStatus;
import org.springframework.http.MediaType;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.ResponseStatus;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.server.ResponseStatusException;

@RestController
class ProductController {

	private static final Logger log = LoggerFactory.getLogger(ProductController.class);

	private final Products products;

	private final Cache cache;

	ProductController(Products products, Cache cache) {
		this.products = products;
		this.cache = cache;
	}

	@GetMapping(path = "/product/{id}", produces = MediaType.APPLICATION_JSON_VALUE)
	ResponseEntity<String> get(@PathVariable String id) throws InterruptedException {
		return ResponseEntity.ofNullable(products.get(parse(id)));
	}

	@PostMapping("/product/{id}/changed")
	@ResponseStatus(HttpStatus.NO_CONTENT)
	void changed(@PathVariable String id) {
		cache.evict(parse(id));
	}

	@ExceptionHandler
	ResponseEntity<Void> failed(Exception ex) {
		if (ex instanceof ResponseStatusException refusal) {
			return ResponseEntity.status(refusal.getStatusCode()).build();
		}
		log.warn(ex.toString());
		return ResponseEntity.status(HttpStatus.SERVICE_UNAVAILABLE).build();
	}

	private static long parse(String id) {
		if (!id.matches("-?\\d{1,18}")) {
			throw new ResponseStatusException(HttpStatus.BAD_REQUEST);
		}
		return Long.parseLong(id);
	}

}
